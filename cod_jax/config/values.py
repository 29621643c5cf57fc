"""A config's values: a model's defaults, the flat form that is saved, and the check of every field."""

from collections.abc import Mapping
from typing import Any

from ml_collections import ConfigDict, FieldReference

from cod_jax.fields import DATASET_FIELDS, SECTIONS, height_and_width
from cod_jax.optim.optimizer import OptimizerSettings
from cod_jax.spec import ModelSpec, field_defaults, find_spec, from_fields
from cod_jax.trees import flatten, unflatten
from input_pipeline.augmentation import Augmentation
from input_pipeline.errors import UserError
from input_pipeline.preprocessing import Preprocessing
from input_pipeline.settings import Rule, rules_of

_PATH_FIELDS = (*DATASET_FIELDS, "init_from", "teacher")
"""They take a string, a path, a list of them or a number."""


def _sections(spec: ModelSpec) -> dict[str, type]:
    shared = {"optimizer": OptimizerSettings, "preprocess": Preprocessing, "augment": Augmentation}
    return {**SECTIONS, **shared, **spec.sections}


def _own_defaults(spec: ModelSpec) -> dict[str, Any]:
    """Each field's default where it is defined, before a model's `configure` has changed any."""
    return {
        f"{section}.{name}".lstrip("."): value
        for section, cls in _sections(spec).items()
        for name, value in field_defaults(cls).items()
    }


def _default_config(model: str, spec: ModelSpec) -> ConfigDict:
    fields = _own_defaults(spec) | {"model.name": model}
    fields |= {name: FieldReference(fields[name], field_type=object) for name in (*_PATH_FIELDS, "image_size")}
    config = ConfigDict({"loss": {}} | unflatten({name.replace(".", "/"): value for name, value in fields.items()}))
    spec.configure(config)
    return config.lock()


def default_config(model: str) -> ConfigDict:
    """The locked default config of a model. Launch files start from it."""
    return _default_config(model, find_spec(model))


def flat_fields(config: ConfigDict) -> dict[str, Any]:
    """Every field by its dotted name, as JSON would hold it. Paths are strings, and a square's size is one number."""
    fields = {name.replace("/", "."): value for name, value in flatten(config.to_dict()).items()}
    for name in _PATH_FIELDS:
        value = fields[name] or ""
        fields[name] = ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
    height, width = height_and_width(fields["image_size"])
    fields["image_size"] = height if height == width else [height, width]
    return {name: list(value) if isinstance(value, tuple) else value for name, value in fields.items()}


def from_saved(fields: Mapping[str, Any]) -> ConfigDict:
    """The inverse of `flat_fields`.

    A field that is newer than the saved ones takes the default of its dataclass, and not the model's. So that default
    must be how things worked before the field existed; a model that does better says so in its `configure`.
    """
    spec = find_spec(fields["model.name"])
    config = _default_config(fields["model.name"], spec)
    with config.unlocked(), config.ignore_type():
        config.update_from_flattened_dict(_own_defaults(spec) | dict(fields))
    if isinstance(config.image_size, list):
        config.image_size = tuple(config.image_size)
    spec.settle(config)
    return config


def resolved(config: ConfigDict) -> ConfigDict:
    """A checked copy, just as it will be when read back from a run folder."""
    fields, sections = flat_fields(config), _sections(find_spec(config.model.name))
    rules = {name: rule for section, cls in sections.items() for name, rule in rules_of(section, cls).items()}
    for name, value in fields.items():
        rules.get(name, Rule()).check(name, value)
    if config.patience and fields["data.val"] in ("", "0", "0.0"):
        raise UserError("patience needs validation data. Set data.val, such as to 0.1, or set patience=0.")
    if "loss" in sections:
        from_fields(sections["loss"], config.loss)  # It looks up the losses that it names.
    return from_saved(fields)


def preprocessing_of(config: ConfigDict) -> Preprocessing:
    return from_fields(Preprocessing, config.preprocess, size=height_and_width(config.image_size))

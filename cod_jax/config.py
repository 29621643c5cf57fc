"""Configs: the fields that every model has, launch files, and overrides. docs/training.md explains each field."""

import difflib
import os
import runpy
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict, FieldReference

from cod_jax.optim.optimizer import OptimizerSettings
from cod_jax.spec import field_defaults, find_spec, from_fields
from cod_jax.trees import flatten
from input_pipeline.augmentation import Augmentation
from input_pipeline.errors import UserError
from input_pipeline.preprocessing import Preprocessing

DATASET_FIELDS = ("data.train", "data.val", "data.test")

_BOOLEANS = {"true": True, "1": True, "false": False, "0": False}
_AT_LEAST = {
    "image_size": 16,
    "batch_size": 1,
    "epochs": 1,
    "accumulate": 1,
    "checkpoint_every": 1,
    "log_every": 1,
    "validate_every": 1,
    "data.edge_width": 1,
    "model.width": 2,
    "model.neck_zoom": 1,
    "optimizer.cycle_steps": 1,
}


def _anything() -> FieldReference:
    """A field that takes a string, a path, a list of them or a number."""
    return FieldReference("", field_type=object)


def default_config(model: str) -> ConfigDict:
    """The locked default config of an installed model. Launch files start from it."""
    config = ConfigDict(
        {
            "seed": 0,
            "image_size": 256,
            "batch_size": 16,
            "epochs": 10,
            "steps": 0,
            "accumulate": 1,
            "remat": False,
            "dtype": "auto",
            "init_from": _anything(),
            "cache_features": True,
            "checkpoint_every": 1000,
            "log_every": 20,
            "validate_every": 1,
            "best_by": "loss",
            "patience": 0,
            "save_examples": 0,
            "model": {"name": model},
            "loss": {},
            "optimizer": field_defaults(OptimizerSettings),
            "preprocess": field_defaults(Preprocessing, skip=("size",)),
            "augment": field_defaults(Augmentation),
            "data": {
                **{name.removeprefix("data."): _anything() for name in DATASET_FIELDS},
                "keep_empty": True,
                "negatives": 0.0,
                "edge_width": 3,
            },
            "distributed": {"coordinator": "", "processes": 1, "process_id": 0, "detect": False},
        }
    )
    find_spec(model).configure(config)
    return config.lock()


def presets() -> dict[str, Path]:
    """The launch files that come with the package. A wheel carries them inside it; a checkout, beside it."""
    package = Path(__file__).parent
    folder = package / "presets" if (package / "presets").is_dir() else package.parent / "configs"
    return {path.stem: path for path in sorted(folder.glob("*.py"))}


def launch_file(name: str | os.PathLike[str]) -> dict[str, Any]:
    """What a preset or a Python file defines."""
    known = presets()
    path = known.get(os.fspath(name), Path(name))
    if not path.is_file() or path.suffix != ".py":
        raise UserError(f"{name} is neither a Python file nor a preset. The presets are {', '.join(known)}.")
    try:
        defined = runpy.run_path(str(path))
    except (SyntaxError, ImportError, NameError) as error:
        raise UserError(f"Cannot run {path}: {error}.") from error
    if "get_config" not in defined:
        raise UserError(f"{path} must define get_config().")
    return defined


def load_config(name: str | os.PathLike[str], overrides: Mapping[str, Any] | None = None) -> ConfigDict:
    """The config of a preset or launch file. `overrides` maps dotted field names to values."""
    get_config = launch_file(name)["get_config"]
    try:
        config = get_config()
    except (AttributeError, KeyError, TypeError) as error:  # How a ConfigDict refuses a name or a type.
        raise UserError(f"{name}: {' '.join(str(error).split())}") from error
    if not isinstance(config, ConfigDict) or "model" not in config:
        raise UserError(f"get_config() in {name} must return a config that starts from default_config(MODEL).")
    return override(config.lock(), overrides or {})


def override(config: ConfigDict, overrides: Mapping[str, Any]) -> ConfigDict:
    """Sets fields in place. A string is parsed as its field's type."""
    fields = flat_fields(config)
    for name, value in overrides.items():
        if name not in fields:
            raise UserError(f"The config has no field {name}. Did you mean {_nearest(name, list(fields))}?")
        kind = type(fields[name])
        try:
            if isinstance(value, str) and kind in (bool, int, float):
                value = _BOOLEANS[value.lower()] if kind is bool else kind(value)
            config.update_from_flattened_dict({name: os.fspath(value) if isinstance(value, os.PathLike) else value})
        except (KeyError, TypeError, ValueError):
            raise UserError(f"{name} must be of type {kind.__name__}, like {fields[name]!r}, not {value!r}.") from None
    return config


def _nearest(name: str, names: list[str]) -> str:
    same_leaf = [known for known in names if known.rpartition(".")[2] == name.rpartition(".")[2]]
    return difflib.get_close_matches(name, same_leaf or names, n=1, cutoff=0)[0]


def parse_overrides(arguments: Sequence[str]) -> dict[str, str]:
    """`--config.FIELD=VALUE` and `--config.FIELD VALUE`, by field. A field with no value is set to true."""
    overrides, rest = {}, list(arguments)
    while rest:
        flag, equals, value = rest.pop(0).partition("=")
        if not flag.startswith("--config."):
            raise UserError(f"Unknown argument {flag}. Set a config field with --config.FIELD=VALUE.")
        if not equals:
            value = rest.pop(0) if rest and not rest[0].startswith("--") else "true"
        overrides[flag.removeprefix("--config.")] = value
    return overrides


def flat_fields(config: ConfigDict) -> dict[str, Any]:
    """Every field by its dotted name, as JSON would hold it. Datasets and paths are strings."""
    fields = {name.replace("/", "."): value for name, value in flatten(config.to_dict()).items()}
    for name in (*DATASET_FIELDS, "init_from"):
        value = fields[name] or ""
        fields[name] = ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
    return {name: list(value) if isinstance(value, tuple) else value for name, value in fields.items()}


def from_saved(fields: Mapping[str, Any]) -> ConfigDict:
    """The inverse of `flat_fields`. Fields that are newer than the saved ones take their defaults."""
    config = default_config(fields["model.name"])
    with config.unlocked(), config.ignore_type():
        config.update_from_flattened_dict(dict(fields))
    return config


def resolved(config: ConfigDict) -> ConfigDict:
    """A checked copy, just as it will be when read back from a run folder."""
    fields = flat_fields(config)
    for name, value in fields.items():
        least = _AT_LEAST.get(name, 0)
        is_ours = name in _AT_LEAST or not name.startswith(("model.", "loss."))
        if is_ours and isinstance(value, int | float) and not value >= least:
            raise UserError(f"{name} is {value}, but must be at least {least}.")
    if config.patience and fields["data.val"] in ("", "0", "0.0"):
        raise UserError("patience needs validation data. Set data.val, such as to 0.1, or set patience=0.")
    if config.best_by not in ("loss", "dice"):
        raise UserError(f"best_by is {config.best_by!r}; choose loss or dice.")
    return from_saved(fields)


def preprocessing_of(config: ConfigDict) -> Preprocessing:
    return from_fields(Preprocessing, config.preprocess, size=config.image_size)

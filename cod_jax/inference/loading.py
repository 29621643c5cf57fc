"""Opening a run folder or an export. Neither holds code: JSON names an installed model, and arrays fill it."""

import dataclasses
import os
from pathlib import Path
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from cod_jax import trees
from cod_jax.config import from_saved
from cod_jax.hub import fetch, is_hub_name
from cod_jax.inference.model import Model
from cod_jax.spec import find_spec
from cod_jax.storage.run_folder import RunFolder
from cod_jax.trees import Tree
from cod_jax.weight_files import read_weights
from input_pipeline.errors import UserError
from input_pipeline.storage import read_json

EXPORT_VERSION = 1
EXPORT_RECORD, EXPORT_WEIGHTS = "model.json", "weights.safetensors"
SHIPPED = "shipped"
SHIPPED_FOLDER = Path(__file__).parents[1] / SHIPPED

Location = str | os.PathLike[str]


@dataclasses.dataclass(frozen=True)
class SavedModel:
    """A model as read from disk. `source` reopens it, and `training` says what it was trained on."""

    source: str
    config: ConfigDict
    variables: Tree
    pretrained_fingerprint: str | None
    training: dict[str, Any]


def load(
    model: Location | None = None, checkpoint: str | int = "best", backbone: Location = "", dtype: str = "auto"
) -> Model:
    """A model, ready to predict.

    Args:
        model: A run folder, or an export's folder or hub name. None or "shipped" is the package's own model.
        checkpoint: Within a run: "best" on validation data (the last, if there was none), "last", or a step.
        backbone: A local copy of the backbone's weights, for an export that takes them from the hub.
        dtype: "auto" is bfloat16 on GPU and TPU, and float32 on CPU.
    """
    saved = read_model(model, checkpoint, backbone)
    return Model(saved.config, saved.variables, saved.source, dtype, str(checkpoint), saved.training)


def read_model(model: Location | None, checkpoint: str | int = "best", backbone: Location = "") -> SavedModel:
    name = SHIPPED if model is None else os.fspath(model)
    folder = SHIPPED_FOLDER if model in (None, SHIPPED) else Path(name).expanduser().absolute()
    run = RunFolder(folder)
    if run.record_file.is_file():
        return _read_run(run, str(checkpoint))
    if checkpoint not in ("best", "last"):
        raise UserError(f"{name} is not a run folder, so it has no checkpoint {checkpoint}.")
    if (folder / EXPORT_RECORD).is_file():
        return _read_export(str(folder), folder / EXPORT_RECORD, folder / EXPORT_WEIGHTS, os.fspath(backbone))
    hint = f"A model is a run folder (with run.json), or an export (with {EXPORT_RECORD}) on disk or on the hub."
    if is_hub_name(name) and not folder.parent.exists() and not name.startswith("runs/"):  # Not a mistyped run.
        return _read_export(
            name, fetch(name, EXPORT_RECORD, hint), fetch(name, EXPORT_WEIGHTS, hint), os.fspath(backbone)
        )
    raise UserError(f"There is no model at {name}. {hint}")


def _read_run(run: RunFolder, checkpoint: str) -> SavedModel:
    from cod_jax.storage import checkpoints  # Orbax takes a second to import, which exports do not pay.

    record, steps = run.record(), run.steps()
    if not steps:
        raise UserError(f"{run.path} has no checkpoint yet. Let its training go on.")
    choices = {str(step): step for step in steps}
    choices |= {"last": steps[-1], "best": checkpoints.restore_progress(run, steps[-1]).best_step or steps[-1]}
    if checkpoint not in choices:
        raise UserError(f"{run.path} has no checkpoint {checkpoint}. Choose one of {', '.join(choices)}.")
    frozen = trees.unflatten(read_weights(run.frozen_file)) if record["has_frozen_weights"] else {}
    variables = trees.merge(frozen, checkpoints.restore_variables(run, choices[checkpoint]))
    training = {name: record[name] for name in ("training_sets", "training_images")} | {"step": choices[checkpoint]}
    return SavedModel(
        str(run.path), from_saved(record["config"]), variables, record["fingerprints"]["pretrained"], training
    )


def _read_export(source: str, record_file: Path, weights_file: Path, backbone: str) -> SavedModel:
    record = read_json(record_file)
    if not isinstance(record, dict) or "format_version" not in record:
        raise UserError(f"{record_file} was not written by cod export.")
    if record["format_version"] > EXPORT_VERSION:
        raise UserError(f"{source} was exported by a newer cod-jax (format {record['format_version']}). Upgrade it.")
    config = from_saved(record["config"])
    weights = {name: array.astype(np.float32, copy=False) for name, array in read_weights(weights_file).items()}
    if record["needs_pretrained"]:
        pretrained = find_spec(config.model.name).pretrained(config, backbone)
        if trees.fingerprint(pretrained) != record["pretrained_fingerprint"]:
            raise UserError(
                f"{backbone or config.model.pretrained} is not the backbone that {source} was trained on.\n"
                f"Give the original weights of {config.model.pretrained} with --backbone=FILE."
            )
        weights = pretrained | weights
    return SavedModel(source, config, trees.unflatten(weights), record["pretrained_fingerprint"], record["training"])

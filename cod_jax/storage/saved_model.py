"""Opening a run folder or an export. Neither holds code: JSON names a model, and arrays fill it."""

import dataclasses
import functools
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from cod_jax import trees
from cod_jax.config import from_saved
from cod_jax.hub import fetch, is_hub_name
from cod_jax.spec import find_spec
from cod_jax.storage.calibration import Calibration, read_calibration
from cod_jax.storage.export_folder import EXPORT_RECORD, EXPORT_WEIGHTS, read_export_record
from cod_jax.storage.identity import digest, model_identity
from cod_jax.storage.records import read_checked
from cod_jax.storage.run_folder import RunFolder
from cod_jax.trees import Tree
from input_pipeline.errors import UserError, log

SHIPPED, FAST = "shipped", "fast"
SHIPPED_FOLDER = Path(__file__).parents[1] / SHIPPED

Location = str | os.PathLike[str]


@dataclasses.dataclass(frozen=True)
class SavedModel:
    """A model as read from disk.

    Attributes:
        source: What reopens it.
        training: What it was trained on, and for how many steps.
        recorded_digest: That of its weights. Format 1 has none.
        training_photos: Reads the record of the photos that it was trained on, which only a run of format 2 has.
        calibration: What was fitted to these weights on validation data, if anything.
    """

    source: str
    config: ConfigDict
    variables: Tree
    pretrained_fingerprint: str | None
    training: dict[str, Any]
    recorded_digest: str | None = None
    training_photos: Callable[[], np.ndarray | None] = lambda: None
    calibration: Calibration | None = None

    @functools.cached_property
    def weights_digest(self) -> str:
        return self.recorded_digest or digest(trees.flatten(self.variables))

    @functools.cached_property
    def identity(self) -> str:
        """The same wherever the model lies, and for a checkpoint and its full-precision export."""
        return model_identity(self.weights_digest, self.config)


def read_model(model: Location | None, checkpoint: str | int = "best", backbone: Location = "") -> SavedModel:
    """The arguments are those of `cod_jax.load`."""
    name, folder = _locate(model)
    run = RunFolder(folder)
    if run.record_file.is_file():
        return _read_run(run, str(checkpoint))
    if checkpoint not in ("best", "last"):
        raise UserError(f"{name} is not a run folder, so it has no checkpoint {checkpoint}.", name)
    return _read_export(*_export_files(name, folder), os.fspath(backbone))


def read_config(model: Location | None) -> ConfigDict:
    """The config that a model was trained with. No weights are read."""
    name, folder = _locate(model)
    if (run := RunFolder(folder)).record_file.is_file():
        return from_saved(run.record()["config"])
    return from_saved(read_export_record(_export_files(name, folder)[1](EXPORT_RECORD))["config"])


def _locate(model: Location | None) -> tuple[str, Path]:
    if model in (None, SHIPPED):
        return SHIPPED, SHIPPED_FOLDER
    name = os.fspath(model or "")
    folder = Path(name).expanduser().absolute()
    is_model = RunFolder(folder).record_file.is_file() or (folder / EXPORT_RECORD).is_file()
    return name, SHIPPED_FOLDER / FAST if model == FAST and not is_model else folder


def _export_files(name: str, folder: Path) -> tuple[str, Callable[[str], Path]]:
    """An export's source, and how to find each of its files."""
    if (folder / EXPORT_RECORD).is_file():
        return str(folder), folder.joinpath
    hint = f"A model is a run folder (with run.json), or an export (with {EXPORT_RECORD}) on disk or on the hub."
    if is_hub_name(name) and not folder.parent.exists() and not name.startswith("runs/"):  # Not a mistyped run.
        return name, lambda file: fetch(name, file, hint)
    raise UserError(f"There is no model at {name}. {hint}", name)


def _read_run(run: RunFolder, checkpoint: str) -> SavedModel:
    from cod_jax.storage import checkpoints  # Orbax takes a second to import, which exports do not pay.

    record, steps = run.record(), run.steps()
    if not steps:
        raise UserError(f"{run.path} has no checkpoint yet. Let its training go on.", run.path)
    choices = {str(step): step for step in steps} | {"last": steps[-1]}
    if checkpoint not in (*choices, "best"):
        raise UserError(
            f"{run.path} has no checkpoint {checkpoint}. Choose one of {', '.join(choices)}, best.", run.path
        )
    step = choices.get(checkpoint)
    if step is None:
        step = _best_step(steps, lambda step: checkpoints.restore_progress(run, step).best_step)
    if step not in steps:
        raise UserError(f"{run.path} has lost its best checkpoint, of step {step}. Try --checkpoint=last.", run.path)
    variables = trees.merge(trees.unflatten(run.frozen()), checkpoints.restore_variables(run, step))
    training = {name: record[name] for name in ("training_sets", "training_images")}
    return SavedModel(
        str(run.path),
        from_saved(record["config"]),
        variables,
        record["fingerprints"]["pretrained"],
        training | {"step": step, "data_fingerprint": record["fingerprints"]["data.train"]},
        run.weights_digest(step),
        run.training_photos,
        read_calibration(run, run.weights_digest(step)),
    )


def _best_step(steps: list[int], best_as_of: Callable[[int], int | None]) -> int:
    try:
        return steps[-1] if (best := best_as_of(steps[-1])) is None else best
    except UserError as error:
        if len(steps) == 1:
            raise
        log.warning("Note: using step %d. %s", steps[-2], error)
        return steps[-2]  # A checkpoint before the latest is kept only for being the best.


def _read_export(source: str, find: Callable[[str], Path], backbone: str) -> SavedModel:
    record = read_export_record(find(EXPORT_RECORD))
    config, checksums = from_saved(record["config"]), record.get("checksums", {})
    stored = read_checked(find(EXPORT_WEIGHTS), checksums.get("weights"))
    weights = {name: array.astype(np.float32, copy=False) for name, array in stored.items()}
    if record["needs_pretrained"]:
        pretrained = find_spec(config.model.name).pretrained(config, backbone)
        if trees.fingerprint(pretrained) != record["pretrained_fingerprint"]:
            raise UserError(
                f"{backbone or config.model.pretrained} is not the backbone that {source} was trained on.\n"
                f"Give the original weights of {config.model.pretrained} with --backbone=FILE.",
                source,
            )
        weights = pretrained | weights
    fitted = record.get("calibration")
    return SavedModel(
        source,
        config,
        trees.unflatten(weights),
        record["pretrained_fingerprint"],
        record["training"],
        record.get("weights_digest"),
        calibration=Calibration.from_record(fitted, find(EXPORT_RECORD), "export") if fitted else None,
    )

"""An export's folder: its record, its arrays, and where it may go. docs/formats.md describes the format."""

import contextlib
from collections.abc import Collection, Mapping
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np

from cod_jax.config import flat_fields, from_saved
from cod_jax.fields import LENGTH_FIELDS, result_fields
from cod_jax.storage.identity import digest
from cod_jax.storage.records import TEXT_OR_NULL, Schema, read_record
from cod_jax.storage.replacing import Ours, check_folder, objection, refusal
from cod_jax.storage.result_folder import ResultFolder
from cod_jax.storage.run_folder import RunFolder
from cod_jax.weight_files import write_weights
from input_pipeline.errors import UserError
from input_pipeline.folders import is_junk
from input_pipeline.storage import write_json

EXPORT_VERSION = 2
EXPORT_RECORD, EXPORT_WEIGHTS = "model.json", "weights.safetensors"

_FORMAT_1: Schema = {
    "config/model.name": str,
    "config/image_size": int | list,
    "needs_pretrained": bool,
    "pretrained_fingerprint": TEXT_OR_NULL,
    "training": dict,
}
_SCHEMAS = {1: _FORMAT_1, 2: {**_FORMAT_1, "weights_digest": str, "checksums/weights": str}}
_FILES = (EXPORT_RECORD, EXPORT_WEIGHTS)


def read_export_record(file: Path) -> dict[str, Any]:
    return read_record(file, "export", _SCHEMAS)


def write_export_files(folder: Path, weights: Mapping[str, np.ndarray], **record: Any) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    write_weights(folder / EXPORT_WEIGHTS, weights)
    versions = {"format_version": EXPORT_VERSION, "cod_jax": metadata.version("cod-jax")}
    write_json(folder / EXPORT_RECORD, {**versions, **record, "checksums": {"weights": digest(weights)}})


class ExportFolder(ResultFolder):
    """Refuses at once what no model could be exported to. `graphs` names all the files that a graph might have."""

    def __init__(self, path: Path, graphs: Collection[str], overwrite: bool) -> None:
        check_folder(path, "--out")
        if RunFolder(path).record_file.exists():
            raise UserError(f"{path} is a run folder. Choose another --out, such as {path / 'export'}.")
        self._earlier = None
        with contextlib.suppress(OSError, UserError):
            self._earlier = read_export_record(path / EXPORT_RECORD)
        if not (self._earlier or overwrite) and any(not is_junk(file.name) for file in path.glob("*")):
            raise refusal(path, "holds other files, and is no export", "--out")
        super().__init__(path, "export", overwrite, adopted=_FILES if self._earlier else ())
        self.names = (*_FILES, *graphs)
        self.check(self.names)

    def check_same_run(self, fields: Mapping[str, Any], training: Mapping[str, Any]) -> None:
        """An export may be a model's only copy, so only another checkpoint or precision of its run replaces it."""
        if self._overwrite or not (earlier := self._earlier):
            return

        def is_same_run() -> bool:
            if earlier["config"]["model.name"] != fields["model.name"]:
                return False
            old = result_fields(flat_fields(from_saved(earlier["config"])))
            same_config = all(fields.get(name) == value for name, value in old.items() if name not in LENGTH_FIELDS)
            same_data = all(
                training.get(name) == value for name, value in earlier["training"].items() if name != "step"
            )
            return same_config and same_data

        if reason := objection(Ours(), None, is_same_run):
            raise refusal(self.path, f"{reason}: it is the export of another run", "--out")

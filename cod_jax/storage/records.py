"""The JSON records that describe runs, exports and sweeps, and the files of arrays that they vouch for."""

from collections.abc import Mapping
from pathlib import Path
from types import UnionType
from typing import Any

import numpy as np

from cod_jax.storage.identity import digest
from cod_jax.weight_files import read_weights
from input_pipeline.errors import UserError
from input_pipeline.storage import read_json

Schema = Mapping[str, type | UnionType]
"""Each key's type. "a/b" is the key b of the object a."""

TEXT_OR_NULL: Any = str | None


def read_record(file: Path, command: str, schemas: Mapping[int, Schema]) -> dict[str, Any]:
    """A record with all the keys of its format version. `command` is the one that writes it."""
    record = read_json(file)
    check_keys(record, {"format_version": int}, file, command)
    version = record["format_version"]
    if version > max(schemas):
        raise UserError(f"{file} was saved by a newer cod-jax (format {version}). Upgrade it.", file)
    check_keys(record, schemas[max(version, 1)], file, command)
    return record


def check_keys(record: Any, schema: Schema, file: Path, command: str) -> None:
    for key, kind in schema.items():
        value = record
        for part in key.split("/"):
            value = value.get(part, ...) if isinstance(value, dict) else ...
        if not isinstance(value, kind):
            raise UserError(f"{file} has no valid {key}: it is damaged, or was not written by cod {command}.", file)


def read_checked(file: Path, checksum: str | None) -> dict[str, np.ndarray]:
    """A safetensors file's arrays. Format 1 recorded no checksum."""
    arrays = read_weights(file)
    if checksum and digest(arrays) != checksum:
        raise UserError(f"{file} is damaged: it does not match its checksum. Restore it from a copy.", file)
    return arrays

"""Flat weights as safetensors files."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import safetensors.numpy

from input_pipeline.errors import UserError
from input_pipeline.storage import replacing

XLA_ALIGNMENT = 64


def write_weights(path: Path, weights: Mapping[str, np.ndarray]) -> None:
    with replacing(path) as temporary:
        temporary.write_bytes(safetensors.numpy.save({name: np.asarray(w, order="C") for name, w in weights.items()}))


def load_aligned(path: Path) -> dict[str, np.ndarray]:
    """A file's arrays, placed so that JAX on a CPU computes on them where they lie, and makes no second copy."""
    with safetensors.safe_open(path, "numpy") as file:
        return {name: _aligned(file.get_tensor(name)) for name in file.offset_keys()}


def _aligned(array: np.ndarray) -> np.ndarray:
    room = np.empty(array.nbytes + XLA_ALIGNMENT, np.uint8)
    copy = np.ndarray(array.shape, array.dtype, room, offset=-room.ctypes.data % XLA_ALIGNMENT)
    copy[...] = array
    return copy


def read_weights(path: Path) -> dict[str, np.ndarray]:
    try:
        return load_aligned(path)
    except (OSError, safetensors.SafetensorError) as error:
        raise UserError(f"{path} is missing or damaged. Copy its folder again, whole.", path) from error

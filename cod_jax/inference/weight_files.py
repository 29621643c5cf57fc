"""Flat weights as safetensors files."""

from pathlib import Path

import numpy as np
import safetensors.numpy

from cod_jax.spec import Weights
from input_pipeline.errors import UserError
from input_pipeline.storage import replacing


def write_weights(path: Path, weights: Weights) -> None:
    with replacing(path) as temporary:
        temporary.write_bytes(safetensors.numpy.save({name: np.ascontiguousarray(w) for name, w in weights.items()}))


def read_weights(path: Path) -> Weights:
    try:
        return safetensors.numpy.load_file(path)
    except (OSError, safetensors.SafetensorError) as error:
        raise UserError(f"{path} is missing or damaged. Copy its folder again, whole.") from error

"""A model is known by its weights, and by the config fields that turn them into predictions."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from input_pipeline.parallel import thread_map, worker_count
from input_pipeline.storage import cache_key

if TYPE_CHECKING:
    from ml_collections import ConfigDict

_DIGITS = 32
_ALWAYS = ("image_size", "model.name")
_ONLY_IN_TRAINING = ("model.pretrained", "model.freeze")


def digest(arrays: Mapping[str, Any]) -> str:
    """A checksum of named arrays. It is a sum over them, so the digests of a model's parts give the whole's."""

    def of_one(name: str) -> str:
        array = np.asarray(arrays[name], order="C")
        hashed = hashlib.sha256(f"{name} {array.dtype.name} {array.shape}".encode())
        hashed.update(array.reshape(-1).view(np.uint8).data)
        return hashed.hexdigest()

    names, workers = list(arrays), worker_count()
    shares = (names[first::workers] for first in range(workers))
    return joined(thread_map(lambda share: joined(map(of_one, share)), shares))


def joined(digests: Iterable[str]) -> str:
    """The digest of sets of arrays that have no name in common."""
    return f"{sum(int(part, 16) for part in digests) % 16**_DIGITS:0{_DIGITS}x}"


def model_identity(weights_digest: str, config: ConfigDict) -> str:
    """Fields at their defaults are left out, so that a release which adds one changes no identity."""
    from cod_jax.config import default_config, flat_fields  # Loads JAX, which a report may do without.

    fields, defaults = flat_fields(config), flat_fields(default_config(config.model.name))
    chosen = {
        name: value
        for name, value in fields.items()
        if name.startswith(("model.", "preprocess.", "search")) and name not in _ONLY_IN_TRAINING
        if value not in (defaults.get(name), "") and not is_local_path(value)  # An export blanks paths.
    }
    return f"{weights_digest}-{cache_key(chosen | {name: fields[name] for name in _ALWAYS})[:8]}"


def weights_of(identity: str) -> str:
    """The digest of the weights in a model's identity."""
    return identity.partition("-")[0]


def is_local_path(value: object) -> bool:
    return isinstance(value, str) and (os.path.isabs(value) or value.startswith(("~", "./", "../")))

"""A small inference-only folder: safetensors and JSON."""

from importlib import metadata
from pathlib import Path

import numpy as np

from cod_jax import trees
from cod_jax.config import DATASET_FIELDS, flat_fields
from cod_jax.hub import is_hub_name
from cod_jax.inference.loading import EXPORT_RECORD, EXPORT_VERSION, EXPORT_WEIGHTS, SavedModel
from cod_jax.inference.weight_files import write_weights
from cod_jax.spec import Weights, find_spec
from input_pipeline.errors import UserError
from input_pipeline.storage import write_json


def write_export(saved: SavedModel, folder: Path, half: bool = False, backbone: str = "") -> None:
    """`half` stores kernels as float16. Frozen weights that the hub serves unchanged are named, not stored."""
    weights = trees.flatten(saved.variables)
    on_hub = _unchanged_hub_weights(saved, weights, backbone)
    own = {
        name: w.astype(np.float16) if half and w.ndim > 1 else w for name, w in weights.items() if name not in on_hub
    }
    # An export is for sharing, so it does not say where its author keeps things.
    fields = flat_fields(saved.config) | dict.fromkeys((*DATASET_FIELDS, "init_from", "distributed.coordinator"), "")
    folder.mkdir(parents=True, exist_ok=True)
    write_weights(folder / EXPORT_WEIGHTS, own)
    record = {
        "format_version": EXPORT_VERSION,
        "cod_jax": metadata.version("cod-jax"),
        "config": fields,
        "needs_pretrained": bool(on_hub),
        "pretrained_fingerprint": saved.pretrained_fingerprint,
        "training": saved.training,
    }
    write_json(folder / EXPORT_RECORD, record)


def _unchanged_hub_weights(saved: SavedModel, weights: Weights, backbone: str) -> set[str]:
    spec, config = find_spec(saved.config.model.name), saved.config
    frozen = [name for name in weights if spec.frozen(config, tuple(name.split("/")[1:]))]
    if not frozen or not is_hub_name(config.model.get("pretrained", "")):
        return set()
    try:
        pretrained = spec.pretrained(config, backbone)
    except UserError:  # Out of reach, so the export has to carry them.
        return set()
    if trees.fingerprint(pretrained) != saved.pretrained_fingerprint:
        return set()
    return {name for name in frozen if name in pretrained and np.array_equal(weights[name], pretrained[name])}

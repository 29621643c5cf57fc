"""Reading a backbone's published weights, and checking that they fill it."""

import pickle
from pathlib import Path

import jax
import jax.numpy as jnp
from safetensors import SafetensorError

from cod_jax import trees
from cod_jax.aliases import Weights
from cod_jax.backbones import BACKBONE, BACKBONES, BackboneSpec
from cod_jax.hub import fetch, is_hub_name
from cod_jax.layers.target import tracing_for
from cod_jax.weight_files import load_aligned
from input_pipeline.errors import UserError

_LOCAL_FILE_HINT = "Give a local copy with --config.model.pretrained=FILE (train) or --backbone=FILE (other commands)."


def load_backbone(backbone: str, source: str) -> Weights:
    """Weights for a network's "backbone" module, from a file, a folder with model.safetensors, or a hub name."""
    spec = BACKBONES.find(backbone)
    path = _locate(source, spec.revision if source == spec.weights else None)
    state = read_state(str(path))
    # Checking means tracing the network, and our own backbones are known to fit the commits that they name.
    is_known = backbone in BACKBONES.built_in and path.parent.name == spec.revision
    weights, misfits = _converted(spec, state, check_shapes=not is_known)
    if misfits:
        raise UserError(
            f"{source} is partial, or not for model.backbone={backbone}: {misfits[0]} is missing or does not fit.\n"
            + _advice(backbone, state),
            source,
        )
    return {name.replace("/", f"/{BACKBONE}/", 1): w.astype("float32", copy=False) for name, w in weights.items()}


def _advice(backbone: str, state: Weights) -> str:
    """Weights that do not fit are often those of another size of the same family."""
    wanted = BACKBONES.find(backbone)
    for name in BACKBONES.built_in:
        spec = BACKBONES.find(name)
        if name != backbone and spec.convert is wanted.convert and not _converted(spec, state)[1]:
            return f"It holds the weights of model.backbone={name}."
    return f"The whole weights of {wanted.weights or backbone} are needed. {_LOCAL_FILE_HINT}"


def _converted(spec: BackboneSpec, state: Weights, check_shapes: bool = True) -> tuple[Weights, list[str]]:
    """The weights by our names, and the names that are missing, left over or of the wrong shape."""
    try:
        weights = spec.convert(state)
    except KeyError as error:
        return {}, [str(error)]
    if not check_shapes:
        return weights, []
    images = jax.ShapeDtypeStruct((1, *(max(28, spec.smallest_side, *spec.strides),) * 2, 3), jnp.float32)
    with tracing_for("plain"):  # Its forms are the quickest to trace.
        shapes = jax.eval_shape(lambda x: spec.build().init(jax.random.key(0), x, False), images)
    return weights, trees.misfits(weights, trees.flatten({k: shapes.get(k, {}) for k in ("params", "batch_stats")}))


def _locate(source: str, revision: str | None) -> Path:
    path = Path(source).expanduser()
    if path.is_dir():
        path /= "model.safetensors"
    elif is_hub_name(source):
        path = fetch(source, "model.safetensors", _LOCAL_FILE_HINT, revision)
    if not path.is_file():
        raise UserError(f"There is no weights file {path}. {_LOCAL_FILE_HINT}", path)
    return path


def read_state(source: str, revision: str | None = None) -> Weights:
    """A checkpoint's arrays, by their published names."""
    path = _locate(source, revision)
    try:
        return load_aligned(path) if path.suffix == ".safetensors" else _read_torch(path)
    except (SafetensorError, pickle.UnpicklingError, RuntimeError, EOFError, AttributeError, OSError, LookupError):
        raise UserError(f"{path} is damaged, or holds more than plain weights. {_LOCAL_FILE_HINT}", path) from None


def _read_torch(path: Path) -> Weights:
    try:
        import torch
    except ImportError:
        raise UserError(f"Reading {path} needs PyTorch: install it, or give a .safetensors file.", path) from None
    state = torch.load(path, map_location="cpu", weights_only=True)
    state = state.get("state_dict", state.get("model", state))
    return {name.removeprefix("module."): value.float().numpy() for name, value in state.items()}

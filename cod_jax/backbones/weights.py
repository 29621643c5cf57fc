"""Published PyTorch weights, renamed and checked for our backbones."""

import pickle
import re
from collections.abc import Mapping
from pathlib import Path

import jax
import numpy as np
from safetensors import SafetensorError

from cod_jax import trees
from cod_jax.backbones import is_transformer, make_backbone
from cod_jax.hub import fetch, is_hub_name
from cod_jax.spec import Weights
from cod_jax.weight_files import load_aligned
from input_pipeline.errors import UserError

_LOCAL_FILE_HINT = "Give a local copy with --config.model.pretrained=FILE (train) or --backbone=FILE (other commands)."

_UNUSED = re.compile(r"fc\..*|.*\.num_batches_tracked|embeddings\.mask_token")
_NORM = {
    "weight": "params/{}/scale",
    "bias": "params/{}/bias",
    "running_mean": "batch_stats/{}/mean",
    "running_var": "batch_stats/{}/var",
}


def load_backbone(backbone: str, source: str) -> Weights:
    """Weights for ME2FNet's `backbone` module, from a file, a folder with model.safetensors, or a hub name."""
    state = {name: value for name, value in read_state(source).items() if not _UNUSED.fullmatch(name)}
    try:
        weights = convert_dinov2(state) if is_transformer(backbone) else convert_resnet(state)
    except KeyError as error:
        misfits = [str(error)]
    else:
        misfits = trees.misfits(weights, _expected(backbone))
    if misfits:
        raise UserError(
            f"{source} is partial, or not for model.backbone={backbone}: {misfits[0]} is missing or does not fit.\n"
            f"{_LOCAL_FILE_HINT}"
        )
    return weights


def _expected(backbone: str) -> dict[str, jax.ShapeDtypeStruct]:
    module = make_backbone(backbone)
    shapes = jax.eval_shape(lambda: module.init(jax.random.key(0), jax.numpy.zeros((1, 28, 28, 3)), True))
    return trees.flatten({collection: {"backbone": tree} for collection, tree in shapes.items()})


def read_state(source: str) -> Weights:
    path = Path(source).expanduser()
    if path.is_dir():
        path /= "model.safetensors"
    elif is_hub_name(source):
        path = fetch(source, "model.safetensors", _LOCAL_FILE_HINT)
    if not path.is_file():
        raise UserError(f"There is no weights file {path}. {_LOCAL_FILE_HINT}")
    try:
        return load_aligned(path) if path.suffix == ".safetensors" else _read_torch(path)
    except (SafetensorError, pickle.UnpicklingError, RuntimeError, EOFError, AttributeError, OSError, LookupError):
        raise UserError(f"{path} is damaged, or holds more than plain weights. {_LOCAL_FILE_HINT}") from None


def _read_torch(path: Path) -> Weights:
    try:
        import torch
    except ImportError:
        raise UserError(f"Reading {path} needs PyTorch: install it, or give a .safetensors file.") from None
    state = torch.load(path, map_location="cpu", weights_only=True)
    return {
        name.removeprefix("module."): value.float().numpy() for name, value in state.get("state_dict", state).items()
    }


def convert_resnet(state: Mapping[str, np.ndarray]) -> Weights:
    """From the names that timm, torchvision and the Res2Net authors share."""
    weights = {}
    for name, value in state.items():
        layer, _, kind = name.rpartition(".")
        module = f"backbone/{_resnet_module(layer, deep_stem='conv1.0.weight' in state)}"
        if value.ndim == 4:
            weights[f"params/{module}/kernel"] = value.transpose(2, 3, 1, 0).astype(np.float32, order="C")
        else:
            weights[_NORM[kind].format(module)] = value.astype(np.float32)
    return weights


def _resnet_module(layer: str, deep_stem: bool) -> str:
    """A convolution and its BatchNorm are one module here."""
    match layer.split("."):
        case ["conv1"] | ["bn1"]:
            return "stem2" if deep_stem else "stem0"
        case ["conv1", index]:
            return f"stem{int(index) // 3}"
        case [stage, block, part, *rest] if stage.startswith("layer"):
            names = {"downsample": "shortcut", "convs": f"split{''.join(rest)}", "bns": f"split{''.join(rest)}"}
            return f"stage{stage[-1]}_{block}/{names.get(part, part.replace('bn', 'conv'))}"
    raise KeyError(layer)


def convert_dinov2(state: Mapping[str, np.ndarray]) -> Weights:
    """From the names of the Hugging Face checkpoints."""
    width = state["layernorm.weight"].shape[0]
    flat = {
        "class_token": state["embeddings.cls_token"][0],
        "positions": state["embeddings.position_embeddings"][0],
        "patches/kernel": state["embeddings.patch_embeddings.projection.weight"].reshape(width, -1),
        "patches/bias": state["embeddings.patch_embeddings.projection.bias"],
        "norm/scale": state["layernorm.weight"],
        "norm/bias": state["layernorm.bias"],
    }
    layers = {name: f"attention.attention.{name}" for name in ("query", "key", "value")}
    layers |= {
        "output": "attention.output.dense",
        "fc1": "mlp.fc1",
        "fc2": "mlp.fc2",
        "norm1": "norm1",
        "norm2": "norm2",
    }
    depth = sum(name.endswith("norm1.weight") for name in state)
    for index in range(depth):
        ours, theirs = f"stage{4 * index // depth + 1}_{index}", f"encoder.layer.{index}"
        for name, layer in layers.items():
            flat[f"{ours}/{name}/{'scale' if name.startswith('norm') else 'kernel'}"] = state[
                f"{theirs}.{layer}.weight"
            ]
            flat[f"{ours}/{name}/bias"] = state[f"{theirs}.{layer}.bias"]
        for number in (1, 2):
            flat[f"{ours}/scale{number}"] = state[f"{theirs}.layer_scale{number}.lambda1"]
    return {f"params/backbone/{name}": value.astype(np.float32, copy=False) for name, value in flat.items()}

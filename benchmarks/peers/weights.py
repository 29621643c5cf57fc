"""Loads our variables into a peer."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from benchmarks.peers.layers import ConvBN
from cod_jax import trees
from cod_jax.backbones.resnet_specs import convert_resnet

Flat = dict[str, np.ndarray]


def load_variables(peer: nn.Module, variables: Mapping[str, Any]) -> None:
    """Outside the backbone, a peer's modules are named as ours are. A variable left over is an error."""
    flat = trees.flatten(variables)
    for name, module in peer.named_children():
        if name != "backbone":
            _load_module(module, name, flat)
        elif hasattr(module, "embeddings"):
            _load_dinov2(module, flat)
        else:
            _load_resnet(module, flat)
    if flat:
        raise ValueError(f"The peer has no place for {', '.join(flat)}.")


def _set(tensor: Tensor, value: np.ndarray) -> None:
    """Convolution kernels go from (kh, kw, in, out) to (out, in, kh, kw)."""
    value = value.transpose(3, 2, 0, 1) if value.ndim == 4 else value
    tensor.data.copy_(torch.tensor(value).reshape(tensor.shape))


def _load_module(module: nn.Module, path: str, flat: Flat) -> None:
    if isinstance(module, ConvBN | nn.ModuleList):
        # A list is the separate layers that we compute as one.
        layers = list(module) if isinstance(module, nn.ModuleList) else [module]
        for name, target in {
            f"params/{path}/kernel": "conv.weight",
            f"params/{path}/scale": "bn.weight",
            f"params/{path}/bias": "bn.bias",
            f"batch_stats/{path}/mean": "bn.running_mean",
            f"batch_stats/{path}/var": "bn.running_var",
        }.items():
            for layer, part in zip(layers, np.split(flat.pop(name), len(layers), axis=-1), strict=True):
                _set(layer.state_dict()[target], part)
    elif isinstance(module, nn.Conv1d | nn.Conv2d | nn.Linear):
        _set(module.weight, flat.pop(f"params/{path}/kernel"))
        if module.bias is not None:
            _set(module.bias, flat.pop(f"params/{path}/bias"))
    else:
        for name, child in module.named_children():
            _load_module(child, f"{path}/{name}", flat)


def _load_resnet(backbone: nn.Module, flat: Flat) -> None:
    state = {name: tensor for name, tensor in backbone.state_dict().items() if tensor.ndim}
    # The converter keeps the order, so it tells our name for each of timm's.
    names = convert_resnet({name: tensor.numpy() for name, tensor in state.items()})
    for tensor, name in zip(state.values(), names, strict=True):
        _set(tensor, flat.pop(name.replace("/", "/backbone/", 1)))


def _load_dinov2(model: nn.Module, flat: Flat) -> None:
    def take(name: str) -> np.ndarray:
        return flat.pop(f"params/backbone/{name}")

    def load(layer: nn.Module, name: str) -> None:
        _set(layer.weight, take(f"{name}/{'scale' if isinstance(layer, nn.LayerNorm) else 'kernel'}"))
        _set(layer.bias, take(f"{name}/bias"))

    _set(model.embeddings.cls_token, take("class_token"))
    _set(model.embeddings.position_embeddings, take("positions"))
    load(model.embeddings.patch_embeddings.projection, "patches")
    load(model.layernorm, "norm")
    for index, block in enumerate(model.encoder.layer):
        stage = f"stage{4 * index // len(model.encoder.layer) + 1}_{index}"
        # By order, as their names differ between versions of transformers.
        layers = [layer for layer in block.modules() if isinstance(layer, nn.Linear | nn.LayerNorm)]
        for layer, name in zip(
            layers, ("norm1", "query", "key", "value", "output", "norm2", "fc1", "fc2"), strict=True
        ):
            load(layer, f"{stage}/{name}")
        _set(block.layer_scale1.lambda1, take(f"{stage}/scale1"))
        _set(block.layer_scale2.lambda1, take(f"{stage}/scale2"))

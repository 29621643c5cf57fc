"""The ResNets as backbones, and their published weights."""

import functools
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from cod_jax.aliases import Weights
from cod_jax.backbones.resnet import BasicBlock, Bottleneck, Res2NetBlock, ResNet
from cod_jax.backbones.spec import BackboneSpec

_UNUSED = re.compile(r"fc\..*|.*\.num_batches_tracked")
_NORM = {
    "weight": "params/{}/scale",
    "bias": "params/{}/bias",
    "running_mean": "batch_stats/{}/mean",
    "running_var": "batch_stats/{}/var",
}


def convert_resnet(state: Mapping[str, np.ndarray]) -> Weights:
    """From the names that timm, torchvision and the Res2Net authors share."""
    weights = {}
    for name, value in state.items():
        if _UNUSED.fullmatch(name):
            continue
        layer, _, kind = name.rpartition(".")
        module = _resnet_module(layer, deep_stem="conv1.0.weight" in state)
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


def _spec(weights: str, revision: str | None, *shape: Any, **fields: Any) -> BackboneSpec:
    network = functools.partial(ResNet, *shape, **fields)
    return BackboneSpec(network, (4, 8, 16, 32), weights, revision, convert_resnet, options=("remat",))


RES2NET50 = _spec("timm/res2net50d.in1k", None, Res2NetBlock, (3, 4, 6, 3), deep_stem=True)
RESNET50 = _spec("timm/resnet50.a1_in1k", "767268603ca0cb0bfe326fa87277f19c419566ef", Bottleneck, (3, 4, 6, 3))
RESNET18 = _spec("timm/resnet18.a1_in1k", "491b427b45c94c7fb0e78b5474cc919aff584bbf", BasicBlock, (2, 2, 2, 2))
RESNET_TINY = _spec("", None, BasicBlock, (1, 1, 1, 1), width=16)

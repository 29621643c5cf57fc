"""Backbones. Each is a module called as `(normalised images, train)` that returns a list of feature maps."""

import functools
from collections.abc import Callable

import flax.linen as nn

from cod_jax.backbones.dinov2 import DINOv2
from cod_jax.backbones.resnet import BasicBlock, Bottleneck, Res2NetBlock, ResNet
from input_pipeline.errors import UserError

BACKBONES: dict[str, Callable[..., nn.Module]] = {
    "res2net50": functools.partial(ResNet, Res2NetBlock, (3, 4, 6, 3), deep_stem=True),
    "resnet50": functools.partial(ResNet, Bottleneck, (3, 4, 6, 3)),
    "resnet18": functools.partial(ResNet, BasicBlock, (2, 2, 2, 2)),
    "resnet_tiny": functools.partial(ResNet, BasicBlock, (1, 1, 1, 1), width=16),
    "dinov2_small": functools.partial(DINOv2, width=384, depth=12, heads=6),
    "dinov2_base": functools.partial(DINOv2, width=768, depth=12, heads=12),
    "dinov2_large": functools.partial(DINOv2, width=1024, depth=24, heads=16),
}


def is_transformer(backbone: str) -> bool:
    """A transformer's maps all have one size, so it needs a neck. A CNN's are at strides 4, 8, 16 and 32."""
    return backbone.startswith("dinov2")


def make_backbone(backbone: str, adapter_rank: int = 0, remat: bool = False, name: str | None = None) -> nn.Module:
    if backbone not in BACKBONES:
        raise UserError(f"model.backbone is {backbone!r}; choose one of {', '.join(BACKBONES)}.")
    if is_transformer(backbone):
        return BACKBONES[backbone](adapter_rank=adapter_rank, remat=remat, name=name)
    if adapter_rank:
        raise UserError(f"Only DINOv2 has adapters; set model.adapter_rank=0 for {backbone}.")
    return BACKBONES[backbone](remat=remat, name=name)

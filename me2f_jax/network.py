"""ME2FNet, Figure 1 of the paper."""

from collections.abc import Sequence
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from cod_jax.backbones import AUTO, BACKBONE, BACKBONES
from cod_jax.layers import Conv, resize_logits
from cod_jax.predictions import Predictions
from input_pipeline.errors import UserError
from input_pipeline.settings import setting
from me2f_jax.modules import BGFM, EEM, PPM, RTEM, add_levels
from me2f_jax.neck import LEVELS, Neck, is_pyramid
from me2f_jax.outline import Outline


class ME2FNet(nn.Module):
    """uint8 (N, H, W, 3) -> three mask predictions and an edge prediction.

    Attributes:
        backbone: A name in `BACKBONES`.
        width: The decoder's channels.
        rtem, eem, bgfm, ppm: The columns of Table 2. Without `rtem`, TEM takes its place.
        freeze: "none"; "backbone"; or "pretrained", which freezes the backbone but for its adapters.
        adapter_rank: The rank of the backbone's adapters, or 0 for none.
        neck_zoom: How many times finer than the backbone's maps the finest level is, where they need the neck.
        neck_subpatch: Whether the finest level also decodes each token into the cells that its patch covers.
        neck_dropout: The share of the tokens' channels that training drops from each image.
        outline_width: The channels of a head that redraws the mask four times as finely, or 0 for none.
        mask_bias, mask_gain: Out of training, the answer's logits are shifted by the one and then scaled by the other.
        pretrained: Where the backbone's starting weights come from. "auto" is its own, and "" is a random start.
    """

    backbone: str = "res2net50"
    width: int = setting(64, at_least=2, at_most=4096)
    rtem: bool = True
    eem: bool = True
    bgfm: bool = True
    ppm: bool = True
    freeze: str = setting("none", choices=("none", "backbone", "pretrained"))
    adapter_rank: int = setting(0, at_least=0, at_most=4096)
    neck_zoom: int = setting(4, at_least=1, at_most=32)
    neck_subpatch: bool = False
    neck_dropout: float = setting(0.0, at_least=0, below=1)
    outline_width: int = setting(0, at_least=0, at_most=1024)
    mask_bias: float = 0.0
    mask_gain: float = setting(1.0, above=0)
    pretrained: str = AUTO
    remat: bool = False
    dtype: Any = jnp.float32

    @nn.compact
    def encode(self, images: Array, train: bool = False) -> list[Array]:
        """The backbone's feature maps. Frozen BatchNorm uses its running statistics."""
        spec = BACKBONES.find(self.backbone)
        if self.adapter_rank and "adapter_rank" not in spec.options:
            raise UserError(f"{self.backbone} has no adapters. Set model.adapter_rank=0.")
        if min(images.shape[1:3]) < spec.smallest_side:
            raise UserError(f"{self.backbone} needs an image_size of at least {spec.smallest_side}.")
        backbone = spec.build(BACKBONE, remat=self.remat, adapter_rank=self.adapter_rank)
        features = backbone(spec.normalise(images, self.dtype), train and self.freeze == "none")
        if not isinstance(features, list | tuple) or len(features) != len(spec.strides):
            raise UserError(f"{self.backbone} must return a list with one map for each of its strides, {spec.strides}.")
        return list(features)

    @nn.compact
    def __call__(self, images: Array, train: bool, features: Sequence[Array] | None = None) -> Predictions:
        spec = BACKBONES.find(self.backbone)
        features = [f.astype(self.dtype) for f in (self.encode(images, train) if features is None else features)]
        if is_pyramid(spec.strides):
            features = features[-LEVELS:]
        else:
            neck = Neck(self.width, self.neck_zoom, self.neck_subpatch, self.neck_dropout, name="neck")
            features = neck(features, spec.normalise(images, self.dtype), train)

        edge_logits = EEM(self.width, name="eem")(features, train) if self.eem else None
        edge = None if edge_logits is None else nn.sigmoid(edge_logits)
        context = PPM(self.width, name="ppm")(features[-1], train) if self.ppm else None
        rtem = nn.remat(RTEM, static_argnums=(2,)) if self.remat else RTEM
        levels = {i: rtem(self.width, self.rtem, name=f"rtem{i}")(f, train) for i, f in enumerate(features, start=2)}

        size, masks, x = images.shape[1:3], [], levels[5]
        for i in (4, 3, 2):
            if self.bgfm:
                x = BGFM(name=f"bgfm{i}")(levels[i], x, edge, context, train)
            else:
                x = add_levels(levels[i], x, edge, context)
            masks.append(Conv(1, name=f"head{i}")(x))
        if self.outline_width:
            outline = Outline(self.outline_width, name="outline")
            masks.append(outline(x, masks[-1], spec.normalise(images, self.dtype), train))
        masks = [resize_logits(logits, size) for logits in masks]
        answer = masks[-1] if train else (masks[-1] + self.mask_bias) * self.mask_gain
        return Predictions(answer, tuple(masks[:-1]), None if edge_logits is None else resize_logits(edge_logits, size))

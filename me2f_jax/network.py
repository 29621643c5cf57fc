"""ME2FNet, Figure 1 of the paper."""

from collections.abc import Sequence
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jax import Array

from cod_jax.backbones import is_transformer, make_backbone
from cod_jax.layers import Conv, resize_logits
from cod_jax.spec import Predictions
from me2f_jax.modules import BGFM, EEM, PPM, RTEM, add_levels
from me2f_jax.neck import Neck

IMAGENET_MEAN = np.array([0.485, 0.456, 0.406], np.float32)
IMAGENET_STD = np.array([0.229, 0.224, 0.225], np.float32)


class ME2FNet(nn.Module):
    """uint8 (N, H, W, 3) -> three mask predictions and an edge prediction.

    Attributes:
        backbone: A key of `BACKBONES`.
        width: The decoder's channels.
        rtem, eem, bgfm, ppm: The columns of Table 2. Without `rtem`, TEM takes its place.
        freeze: "none"; "backbone"; or "pretrained", which freezes the backbone but for its adapters.
        adapter_rank: The rank of DINOv2's adapters, or 0 for none.
        neck_zoom: How many times finer than DINOv2's patches the finest level is.
        neck_subpatch: Whether the finest level also decodes each token into the cells that its patch covers.
        neck_dropout: The share of the tokens' channels that training drops from each image.
        mask_bias, mask_gain: Out of training, the answer's logits are shifted by the one and then scaled by the other.
    """

    backbone: str = "res2net50"
    width: int = 64
    rtem: bool = True
    eem: bool = True
    bgfm: bool = True
    ppm: bool = True
    freeze: str = "none"
    adapter_rank: int = 0
    neck_zoom: int = 4
    neck_subpatch: bool = False
    neck_dropout: float = 0.0
    mask_bias: float = 0.0
    mask_gain: float = 1.0
    remat: bool = False
    dtype: Any = jnp.float32

    def _normalise(self, images: Array) -> Array:
        return ((images.astype(jnp.float32) / 255 - IMAGENET_MEAN) / IMAGENET_STD).astype(self.dtype)

    @nn.compact
    def encode(self, images: Array, train: bool = False) -> list[Array]:
        """The backbone's feature maps. Frozen BatchNorm uses its running statistics."""
        backbone = make_backbone(self.backbone, self.adapter_rank, self.remat, name="backbone")
        return backbone(self._normalise(images), train and self.freeze == "none")

    @nn.compact
    def __call__(self, images: Array, train: bool, features: Sequence[Array] | None = None) -> Predictions:
        features = self.encode(images, train) if features is None else [f.astype(self.dtype) for f in features]
        if is_transformer(self.backbone):
            neck = Neck(self.width, self.neck_zoom, self.neck_subpatch, self.neck_dropout, name="neck")
            features = neck(features, self._normalise(images), train)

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
            masks.append(resize_logits(Conv(1, name=f"head{i}")(x), size))
        answer = masks[-1] if train else (masks[-1] + self.mask_bias) * self.mask_gain
        return Predictions(answer, tuple(masks[:-1]), None if edge_logits is None else resize_logits(edge_logits, size))

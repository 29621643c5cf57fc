"""SINet-V2: a search for the object, and then three stages that identify its extent."""

from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from cod_jax.backbones import AUTO, BACKBONE, BACKBONES
from cod_jax.layers import resize, resize_logits
from cod_jax.predictions import Predictions
from input_pipeline.errors import UserError
from input_pipeline.settings import setting
from sinet_v2_jax.modules import GROUP_SIZE, NCD, TEM, ReverseStage

LEVELS = (3, 4, 5)


class SINetV2(nn.Module):
    """uint8 (N, H, W, 3) -> four mask predictions: the search's, and one from each level, coarsest first.

    Attributes:
        backbone: A name in `BACKBONES`. Its last three maps are the levels.
        pretrained: Where the backbone's starting weights come from. "auto" is its own, and "" is a random start.
        width: The decoder's channels.
    """

    backbone: str = "res2net50"
    pretrained: str = AUTO
    width: int = setting(32, at_least=GROUP_SIZE, at_most=4096)
    remat: bool = False
    dtype: Any = jnp.float32

    @nn.compact
    def __call__(self, images: Array, train: bool) -> Predictions:
        spec, size = BACKBONES.find(self.backbone), images.shape[1:3]
        if self.width % GROUP_SIZE:
            raise UserError(f"model.width is {self.width}, but must be a multiple of {GROUP_SIZE}.")
        if len(spec.strides) < len(LEVELS):
            raise UserError(f"{self.backbone} gives fewer than three feature maps. Choose another model.backbone.")
        if min(size) < spec.smallest_side:
            raise UserError(f"{self.backbone} needs an image_size of at least {spec.smallest_side}.")

        maps = spec.build(BACKBONE, remat=self.remat)(spec.normalise(images, self.dtype), train)
        levels = {i: TEM(self.width, name=f"tem{i}")(x, train) for i, x in zip(LEVELS, maps[-3:], strict=True)}
        masks = [NCD(name="ncd")(levels[3], levels[4], levels[5], train)]
        for i in reversed(LEVELS):
            masks.append(ReverseStage(name=f"reverse{i}")(levels[i], resize(masks[-1], levels[i].shape[1:3])))
        *auxiliary, answer = (resize_logits(logits, size) for logits in masks)
        return Predictions(answer, tuple(auxiliary))

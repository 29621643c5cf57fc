"""A head that redraws the decoder's mask four times as finely, from the photo's own pixels. It is not in the paper."""

import flax.linen as nn
from jax import Array

from cod_jax.layers import Conv, ConvNorm, resize
from me2f_jax.modules import spread, up


class Outline(nn.Module):
    """The finest level (N, h, w, C), its logits (N, h, w, 1) and the image -> logits (N, 4h, 4w, 1).

    The level knows what is where, and the pixels where it ends. They meet at twice the level's size, and each cell
    there gives a correction to four logits.
    """

    width: int

    @nn.compact
    def __call__(self, level: Array, logits: Array, images: Array, train: bool) -> Array:
        pixels = resize(images, (4 * level.shape[1], 4 * level.shape[2]))
        detail = ConvNorm(self.width, 3, 2, name="pixels")(pixels, train)
        meaning = spread(ConvNorm(4 * self.width, relu=False, name="meaning")(level, train), 2)
        # The product lets the meaning say which colours and edges matter here.
        x = ConvNorm(self.width, 3, name="first")(meaning + detail * nn.sigmoid(meaning), train)
        x = x + ConvNorm(self.width, 3, name="second")(x, train)
        correction = spread(Conv(4, name="correction")(x), 2)
        return up(logits, correction) + correction

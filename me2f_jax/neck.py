"""The neck that turns a transformer's tokens into the four levels that ME2FNet's decoder expects."""

from collections.abc import Sequence

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from cod_jax.layers import ConvNorm, resize
from me2f_jax.modules import spread, up

LEVELS = 4


def is_pyramid(strides: Sequence[int]) -> bool:
    """Whether a backbone's last four maps can be F2..F5 as they are. If not, they need the neck."""
    return len(strides) >= LEVELS and strides[-LEVELS] < strides[-1]


class Neck(nn.Module):
    """Token maps (N, h, w, C) and the image -> F2..F5, at `zoom`, `zoom` / 2, 1 and 1 times the token grid.

    Tokens know what is where, but only to the nearest patch. The two finer levels add convolutions of the image.
    With `subpatch`, F2 also gets what each token says of the layout inside its patch. Maps that differ in size
    are first brought to the finest one's.
    """

    width: int
    zoom: int
    subpatch: bool = False
    dropout: float = 0.0

    @nn.compact
    def __call__(self, tokens: Sequence[Array], images: Array, train: bool) -> list[Array]:
        drop = nn.Dropout(self.dropout, broadcast_dims=(1, 2), deterministic=not train)
        tokens = [up(drop(x), tokens[0]) for x in tokens]
        f5 = ConvNorm(4 * self.width, name="last")(tokens[-1], train)
        f4 = ConvNorm(4 * self.width, name="all")(jnp.concatenate(tokens, -1), train)
        rows, columns = f4.shape[1:3]
        pixels = resize(images, (2 * self.zoom * rows, 2 * self.zoom * columns))
        fine = ConvNorm(self.width, 3, name="detail1")(
            ConvNorm(self.width // 2, 3, 2, name="detail0")(pixels, train), train
        )
        coarse = ConvNorm(2 * self.width, 3, 2, name="detail2")(fine, train)
        f3 = coarse + up(ConvNorm(2 * self.width, name="lateral3")(f4, train), coarse)
        f2 = fine + up(ConvNorm(self.width, name="lateral2")(f3, train), fine)
        if self.subpatch:
            cells = ConvNorm(self.zoom**2 * self.width, relu=False, name="subpatch")(
                jnp.concatenate([tokens[0], f4], -1), train
            )
            f2 += spread(cells, self.zoom)
        return [f2, f3, f4, f5]

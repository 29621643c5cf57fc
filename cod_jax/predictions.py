"""What every network returns."""

import flax.struct
from jax import Array


class Predictions(flax.struct.PyTreeNode):
    """Float32 logits at the input's size, each (N, H, W).

    Attributes:
        mask: The model's answer.
        auxiliary: Further mask predictions that only the loss sees.
        edge: The object's outline, if the model predicts one.
    """

    mask: Array
    auxiliary: tuple[Array, ...] = ()
    edge: Array | None = None

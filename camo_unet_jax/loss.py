"""CAMO-UNet's loss."""

import dataclasses
from collections.abc import Mapping

from jax import Array

from cod_jax import losses
from cod_jax.spec import Predictions
from input_pipeline.errors import UserError


@dataclasses.dataclass(frozen=True)
class Loss:
    """Cross-entropy or focal loss, the two that the paper compares. One value per image."""

    kind: str = "cross_entropy"
    focal_gamma: float = 2.0
    focal_alpha: float = 0.5

    def __call__(self, predictions: Predictions, targets: Mapping[str, Array]) -> Array:
        if self.kind == "cross_entropy":
            return losses.cross_entropy(predictions.mask, targets["mask"])
        if self.kind == "focal":
            return losses.focal(predictions.mask, targets["mask"], self.focal_gamma, self.focal_alpha)
        raise UserError(f"loss.kind is {self.kind!r}; choose cross_entropy or focal.")

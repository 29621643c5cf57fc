"""ME2FNet's loss, eq. 6."""

import dataclasses
from collections.abc import Mapping

from jax import Array

from cod_jax import losses
from cod_jax.spec import Predictions


@dataclasses.dataclass(frozen=True)
class Loss:
    """Weighted BCE and weighted IoU on each mask prediction, plus Dice on the edge. One value per image.

    Attributes:
        edge_weight: The paper's phi.
        weighted_bce: False gives the plain mean BCE that most PyTorch COD code computes in its place.
    """

    edge_weight: float = 3.0
    weighted_bce: bool = True

    def __call__(self, predictions: Predictions, targets: Mapping[str, Array]) -> Array:
        mask = targets["mask"]
        weights = losses.boundary_weights(mask)
        terms = [
            losses.cross_entropy(logits, mask, weights if self.weighted_bce else None)
            + losses.weighted_iou(logits, mask, weights)
            for logits in (predictions.mask, *predictions.auxiliary)
        ]
        if predictions.edge is not None:
            terms.append(self.edge_weight * losses.dice(predictions.edge, targets["edge"]))
        return sum(terms[1:], terms[0])

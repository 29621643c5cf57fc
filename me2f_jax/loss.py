"""ME2FNet's loss, eq. 6."""

import dataclasses

from cod_jax import losses
from cod_jax.losses.chosen import Term


@dataclasses.dataclass(frozen=True)
class Loss(losses.Loss):
    """Weighted BCE and weighted IoU on each mask prediction, plus Dice on the edge, whose `edge_weight` is phi.

    Attributes:
        weighted_bce: False gives the plain mean BCE that most PyTorch COD code computes in its place.
    """

    kind: str = "weighted_bce,weighted_iou"
    weighted_bce: bool = True

    def term(self, name: str) -> Term:
        return super().term("cross_entropy" if name == "weighted_bce" and not self.weighted_bce else name)

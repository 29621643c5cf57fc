"""The config's `loss` fields: which losses a model trains with, and their weights."""

import dataclasses
import functools
import math
from collections.abc import Callable, Mapping, Sequence

from jax import Array

from cod_jax.losses import terms
from cod_jax.predictions import Predictions
from cod_jax.registry import Registry
from input_pipeline.errors import UserError
from input_pipeline.settings import setting

Term = Callable[[Array, Array], Array]
"""From float32 (N, H, W) logits and targets in [0, 1], one value for each image."""

_BUILT_IN = ("cross_entropy", "weighted_bce", "focal", "iou", "weighted_iou", "dice")
LOSSES: Registry[Term] = Registry("loss", "cod_jax.losses", {name: f"{terms.__name__}:{name}" for name in _BUILT_IN})


def _weights(field: str, text: str) -> dict[str, float]:
    """Each loss's weight, from text such as "cross_entropy,dice:0.5"."""
    weights = {}
    for part in text.split(","):
        name, colon, number = (word.strip() for word in part.partition(":"))
        if name not in _BUILT_IN and name not in LOSSES.names():  # Listing the installed ones is slow.
            raise UserError(f"{field} names {name!r}, which is no loss. Choose from {', '.join(LOSSES.names())}.")
        try:
            weight = float(number) if colon else 1.0
        except ValueError:
            weight = math.nan
        if name in weights or not 0 <= weight < math.inf:
            raise UserError(f"{field} is {text!r}. Name each loss once, with a weight of 0 or more, as in {name}:0.5.")
        weights[name] = weight
    if not any(weights.values()):
        raise UserError(f"{field} is {text!r}, so there is nothing to learn from. Give a loss a weight above 0.")
    return weights


@dataclasses.dataclass(frozen=True)
class Loss:
    """Each weighted term of the loss by its name, with one value for each image.

    Attributes:
        kind: The losses on the masks, as in "cross_entropy,dice:0.5". Each is summed over all mask predictions.
        focal_gamma, focal_alpha: The focal loss's exponent, and its weight for the object.
        edge_kind, edge_weight: The losses on the edge, if the model predicts one, and a factor on them all.
    """

    kind: str = "cross_entropy"
    focal_gamma: float = setting(2.0, at_least=0)
    focal_alpha: float = setting(0.5, at_least=0, at_most=1)
    edge_kind: str = "dice"
    edge_weight: float = setting(3.0, at_least=0)

    def __post_init__(self) -> None:
        _weights("loss.kind", self.kind)
        _weights("loss.edge_kind", self.edge_kind)

    def __call__(self, predictions: Predictions, targets: Mapping[str, Array]) -> dict[str, Array]:
        masks = (predictions.mask, *predictions.auxiliary)
        values = {
            name: weight * self._total(name, masks, targets["mask"])
            for name, weight in _weights("loss.kind", self.kind).items()
        }
        if predictions.edge is not None:
            values |= {
                f"edge_{name}": self.edge_weight * weight * self._total(name, [predictions.edge], targets["edge"])
                for name, weight in _weights("loss.edge_kind", self.edge_kind).items()
            }
        return values

    def term(self, name: str) -> Term:
        if name == "focal":
            return functools.partial(terms.focal, gamma=self.focal_gamma, alpha=self.focal_alpha)
        return LOSSES.find(name)

    def _total(self, name: str, predictions: Sequence[Array], target: Array) -> Array:
        term = self.term(name)
        first, *others = (term(logits, target) for logits in predictions)
        if (shape := getattr(first, "shape", None)) != target.shape[:1]:
            raise UserError(f"The loss {name} must return one value for each image, {target.shape[:1]}, not {shape}.")
        return sum(others, first)

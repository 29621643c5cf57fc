"""How sure a calibrated model is of each object, and of there being any."""

import dataclasses

import numpy as np

from cod_jax.inference.output import Output
from cod_jax.inference.regions import Region, regions
from cod_jax.storage.calibration import Calibration
from input_pipeline.views import part

DOUBTFUL = 0.6
"""On validation data, no photo's best object was less sure than this, and most in empty scenes were."""
_FIRM = 2.0
NO_EVIDENCE = (1.0, 0.0, 0.0)
"""That of an object whose logits only just reach 0."""


def firmness(own: np.ndarray, around: np.ndarray) -> float:
    """How many of the `own` logits are surely marked, as a share of those `around` them that may be."""
    return int(np.count_nonzero(own > _FIRM)) / max(int(np.count_nonzero(around > -_FIRM)), 1)


def object_evidence(logits: np.ndarray, region: Region) -> np.ndarray:
    """A constant, and how high and how firm a region's logits are. Its size is left out, as small animals are wanted.

    Probabilities saturate, so a false find's mean is as high as a true one's. Its logits are lower, and less steep.
    """
    own = region.of(logits)
    return np.array([1, np.log1p(own.mean()), firmness(own, part(logits, region.box))])


def photo_evidence(logits: np.ndarray, found: list[Region]) -> np.ndarray:
    """A constant, the highest logit on a compressed scale, and the firmness of the main region."""
    return np.array([1, np.arcsinh(logits.max()), object_evidence(logits, found[0])[2] if found else 0])


def faded_if_doubtful(output: Output, calibration: Calibration) -> Output:
    """If every object is doubtful, the probabilities are scaled to below 0.5, and the further the greater the doubt."""
    sketch = output.sketch()
    best = max((logistic(calibration.confidence, object_evidence(sketch, one)) for one in regions(sketch)), default=1)
    return output if best >= DOUBTFUL else dataclasses.replace(output, trust=0.5 * best / DOUBTFUL)


def logistic(weights: tuple[float, ...], evidence: np.ndarray | tuple[float, ...]) -> float:
    return float(0.5 + 0.5 * np.tanh(np.dot(evidence, weights) / 2))

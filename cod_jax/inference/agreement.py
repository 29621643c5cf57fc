"""Whether an exported model predicts what the JAX model does."""

from collections.abc import Callable

import numpy as np

from cod_jax import runtime
from cod_jax.inference.model import Model
from input_pipeline.dataset_types import SyntheticDataset
from input_pipeline.errors import UserError

BATCH_SIZES = (1, 3)
# Shares of the largest logit. Probabilities would hide a fault wherever the model is sure.
TOLERANCE = 1e-3
HALF_TOLERANCE = 5e-2


class Reference:
    """Generated scenes, and a float32 model's logits for them. A check returns the largest change in a logit."""

    def __init__(self, model: Model) -> None:
        scenes = SyntheticDataset(max(BATCH_SIZES), 0)
        self._images = np.stack([model.preprocessing.image(scenes.load(index)[0]) for index in range(len(scenes))])
        self._logits = model.logits(self._images)

    def check_model(self, name: str, model: Model, half: bool) -> float:
        tolerance, advice = (
            (HALF_TOLERANCE, "Export without --half.") if half else (TOLERANCE, "Keep using the original.")
        )
        return self._compare(name, model.logits(self._images), self._logits, tolerance, advice)

    def check_graph(self, name: str, graph: Callable[[np.ndarray], np.ndarray]) -> float:
        """At two batch sizes, so that neither a fixed size nor a mixing of images goes unseen."""
        advice = "Export without that format."
        # Where JAX_PLATFORMS leaves out the CPU, a graph runs on a device that rounds its products.
        tolerance = TOLERANCE if runtime.host_device().platform == "cpu" else HALF_TOLERANCE
        return max(
            self._compare(f"{name} at batch {size}", graph(self._images[:size]), self._logits[:size], tolerance, advice)
            for size in BATCH_SIZES
        )

    @staticmethod
    def _compare(name: str, found: np.ndarray, expected: np.ndarray, tolerance: float, advice: str) -> float:
        difference = float(np.abs(found - expected).max()) if found.shape == expected.shape else np.inf
        limit = tolerance * float(np.abs(expected).max())
        if not difference <= limit:  # NaN fails too.
            raise UserError(
                f"{name} differs from the JAX model by {difference:.2g} in a logit, where {limit:.2g} is allowed.\n"
                f"Nothing was written. {advice}"
            )
        return difference

"""The mean absolute error of the stretched prediction."""

import numpy as np
from numpy.typing import NDArray

from cod_jax.metrics.histograms import Histograms
from cod_jax.metrics.measures import Metric

METRICS = {"mae": Metric("MAE", lower_is_better=True)}


def measure(prediction: NDArray[np.uint8], mask: NDArray[np.bool_], histograms: Histograms) -> dict[str, float]:
    values = histograms.values
    return {"mae": float(histograms.background @ values + histograms.foreground @ (1 - values)) / mask.size}

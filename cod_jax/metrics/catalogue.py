"""Every metric: those of the threshold sweep, and those that the files of `measures/` define."""

import importlib
import pkgutil

from cod_jax.metrics import measures, thresholds
from cod_jax.metrics.measures import Metric

MEASURES = [
    importlib.import_module(module.name) for module in pkgutil.iter_modules(measures.__path__, f"{measures.__name__}.")
]

_DEFINED = {key: metric for module in (thresholds, *MEASURES) for key, metric in module.METRICS.items()}
CATALOGUE: dict[str, Metric] = {key: _DEFINED[key] for key in ("s_measure", "weighted_f", "mae", *_DEFINED)}
"""By key, in the order of summaries and tables."""

METRICS = tuple(CATALOGUE)
IMAGE_METRICS = tuple(key for key, metric in CATALOGUE.items() if not metric.peak_of)

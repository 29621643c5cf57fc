"""The field's metrics, equal to PySODMetrics' and defined in docs/evaluation.md. Needs neither JAX nor TensorFlow."""

from cod_jax.metrics.catalogue import IMAGE_METRICS, METRICS
from cod_jax.metrics.image import ImageScores, score_image
from cod_jax.metrics.scoring import score, score_sheet
from cod_jax.metrics.sheet import ScoreSheet
from cod_jax.metrics.table import format_table

__all__ = [
    "IMAGE_METRICS",
    "METRICS",
    "ImageScores",
    "ScoreSheet",
    "format_table",
    "score",
    "score_image",
    "score_sheet",
]

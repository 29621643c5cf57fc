"""The metrics of a binarised prediction: E-measure, F-measure, Dice, IoU and the rest, at every threshold at once.

E-measure: Fan, Gong, Cao, Ren, Cheng and Borji, "Enhanced-alignment Measure for Binary Foreground Map Evaluation",
IJCAI 2018.
"""

import numpy as np
from numpy.typing import NDArray

from cod_jax.metrics.histograms import LEVELS, Histograms
from cod_jax.metrics.measures import Metric
from cod_jax.metrics.measures.structure import EPSILON

METRICS = {
    "mean_e": Metric("mean E"),
    "max_e": Metric("max E", peak_of="e"),
    "adaptive_e": Metric("adaptive E"),
    "mean_f": Metric("mean F"),
    "max_f": Metric("max F", peak_of="f"),
    "adaptive_f": Metric("adaptive F"),
    **{key: Metric(key) for key in ("accuracy", "precision", "recall", "specificity")},
    "dice": Metric("Dice@0.5"),
    "iou": Metric("IoU@0.5"),
    "f2": Metric("F2"),
    "mean_dice": Metric("mean Dice"),
    "mean_iou": Metric("mean IoU"),
}

F_BETA_SQUARED = 0.3
HALF = 128  # The first grey level at or above probability 0.5.
CURVES = ("precision", "recall", "f", "e")

_ADAPTIVE, _AT_HALF = LEVELS, LEVELS + 1  # Two more operating points ride behind the curves' 256.

Floats = NDArray[np.float64]


def threshold_scores(prediction: NDArray[np.uint8], histograms: Histograms) -> tuple[dict[str, float], Floats]:
    """The scalar scores, and the `CURVES` as (4, 256), where point t keeps stretched levels of t or more."""
    values, area = histograms.values, histograms.object_area
    pixels = prediction.size

    # Stretching keeps the order of the levels, so each threshold is a first raw level to keep.
    first = np.empty(LEVELS + 2, np.intp)
    first[:LEVELS] = (values * 255).astype(np.intp).searchsorted(np.arange(LEVELS))
    first[_ADAPTIVE] = values.searchsorted(_adaptive_threshold(prediction, histograms))
    first[_AT_HALF] = HALF
    kept = np.zeros((2, LEVELS + 1))
    kept[:, :LEVELS] = np.array([histograms.foreground, histograms.background])[:, ::-1].cumsum(axis=1)[:, ::-1]
    hits, false_alarms = kept[:, first]
    predicted = hits + false_alarms

    precision, recall = hits / np.maximum(predicted, 1), hits / area
    f = _f_measure(hits, predicted, area, F_BETA_SQUARED)
    dice = _f_measure(hits, predicted, area, 1)
    iou = hits / (area + false_alarms)
    e = _e_measure(hits, false_alarms, area, pixels)
    curves = np.array([precision, recall, f, e, dice, iou])[:, :LEVELS]
    _, _, mean_f, mean_e, mean_dice, mean_iou = curves.mean(axis=1)
    rejected = pixels - area - false_alarms[_AT_HALF]
    scores = {
        "mean_e": mean_e,
        "adaptive_e": e[_ADAPTIVE],
        "mean_f": mean_f,
        "adaptive_f": f[_ADAPTIVE],
        "accuracy": (hits[_AT_HALF] + rejected) / pixels,
        "precision": precision[_AT_HALF],
        "recall": recall[_AT_HALF],
        "specificity": rejected / max(pixels - area, 1),
        "dice": dice[_AT_HALF],
        "iou": iou[_AT_HALF],
        "f2": _f_measure(hits, predicted, area, 4)[_AT_HALF],
        "mean_dice": mean_dice,
        "mean_iou": mean_iou,
    }
    return {name: float(score) for name, score in scores.items()}, curves[: len(CURVES)]


def _adaptive_threshold(prediction: NDArray[np.uint8], histograms: Histograms) -> float:
    """Twice the stretched prediction's mean, at most 1."""
    values, counts = histograms.values, histograms.foreground + histograms.background
    threshold = 2 * float(counts @ values) / prediction.size
    if threshold and counts[np.abs(values - threshold) < 1e-12].any():
        # Pixels lie on the threshold itself, so rounding picks their side: sum in the order that PySODMetrics does.
        threshold = 2 * float(values[prediction].mean())
    return min(threshold, 1.0)


def _f_measure(hits: Floats, predicted: Floats, area: int, beta_squared: float) -> Floats:
    return (1 + beta_squared) * hits / (beta_squared * area + predicted)


def _e_measure(hits: Floats, false_alarms: Floats, area: int, pixels: int) -> Floats:
    """The enhanced alignment takes one value for each cell of the confusion matrix, so four terms stand for the sum."""
    divisor = max(pixels - 1, 1)  # The field's code divides by one pixel too few.
    if area == pixels:
        return hits / divisor
    cells = np.array([hits, false_alarms, area - hits, pixels - area - false_alarms])
    prediction = np.array([[1], [1], [0], [0]]) - (hits + false_alarms) / pixels
    truth = np.array([[1], [0], [1], [0]]) - area / pixels
    alignment = 2 * prediction * truth / (prediction**2 + truth**2 + EPSILON)
    return (cells * (1 + alignment) ** 2).sum(axis=0) / (4 * divisor)

"""Each metric stated slowly, pixel by pixel, for the fast code to be tested against. Masks hold an object."""

import numpy as np
from scipy import ndimage

EPSILON = np.finfo(float).eps


def stretch(prediction):
    unit = prediction / 255
    return (unit - unit.min()) / np.ptp(unit) if np.ptp(unit) else unit


def ratio(numerator, denominator):
    return numerator / denominator if denominator else 0.0


def confusion_scores(binary, mask):
    tp, fp, fn, tn = (np.count_nonzero(a & b) for a in (binary, ~binary) for b in (mask, ~mask))
    precision, recall = ratio(tp, tp + fp), ratio(tp, tp + fn)
    return {
        "accuracy": (tp + tn) / mask.size,
        "precision": precision,
        "recall": recall,
        "specificity": ratio(tn, tn + fp),
        "dice": ratio(2 * tp, 2 * tp + fp + fn),
        "iou": ratio(tp, tp + fp + fn),
        "f2": ratio(5 * precision * recall, 4 * precision + recall),
        "f": ratio(1.3 * precision * recall, 0.3 * precision + recall),
    }


def e_measure(binary, mask):
    x, y = binary - binary.mean(), mask - mask.mean()
    enhanced = binary if mask.all() else (1 + 2 * x * y / (x * x + y * y + EPSILON)) ** 2 / 4
    return enhanced.sum() / max(mask.size - 1, 1)


def covariance(x, y):
    return ((x - x.mean()) * (y - y.mean())).sum() / max(x.size - 1, 1)


def ssim(x, y):
    denominator = (x.mean() ** 2 + y.mean() ** 2) * (covariance(x, x) + covariance(y, y))
    return 4 * x.mean() * y.mean() * covariance(x, y) / (denominator + EPSILON) if denominator else 1.0


def s_measure(stretched, mask):
    if mask.all():
        return stretched.mean()
    sides = (stretched[mask], 1 - stretched[~mask])
    objects = sum(x.size * 2 * x.mean() / (x.mean() ** 2 + 1 + np.sqrt(covariance(x, x)) + EPSILON) for x in sides)
    row, column = (round(indices.mean()) + 1 for indices in np.nonzero(mask))
    quadrants = [(r, c) for r in (slice(row), slice(row, None)) for c in (slice(column), slice(column, None))]
    regions = sum(mask[q].size * ssim(stretched[q], mask[q]) for q in quadrants if mask[q].size)
    return max(0.0, (objects + regions) / (2 * mask.size))


def weighted_f(stretched, mask):
    error = np.abs(stretched - mask)
    distance, nearest = ndimage.distance_transform_edt(~mask, return_indices=True)
    offsets = np.arange(-3, 4)
    kernel = np.exp(-(offsets[:, None] ** 2 + offsets**2) / (2 * 5**2))
    blurred = ndimage.correlate(error[tuple(nearest)], kernel / kernel.sum(), mode="constant")
    hits = (1 - np.minimum(error, blurred))[mask].sum()
    false_alarms = (error * (2 - 0.5 ** (distance / 5)))[~mask].sum()
    precision, recall = ratio(hits, hits + false_alarms), hits / mask.sum()
    return ratio(2 * precision * recall, precision + recall)


def binarised_scores(binary, mask):
    return {**confusion_scores(binary, mask), "e": e_measure(binary, mask)}


def curves(prediction, mask):
    levels = np.floor(stretch(prediction) * 255)
    points = [binarised_scores(levels >= threshold, mask) for threshold in range(256)]
    return {name: np.array([point[name] for point in points]) for name in points[0]}


def scores(prediction, mask):
    """One image's scalar scores, and its curves."""
    stretched, by_threshold = stretch(prediction), curves(prediction, mask)
    adaptive = binarised_scores(stretched >= min(2 * stretched.mean(), 1), mask)
    at_half = confusion_scores(prediction / 255 >= 0.5, mask)
    del at_half["f"]
    scalars = {
        "s_measure": s_measure(stretched, mask),
        "weighted_f": weighted_f(stretched, mask),
        "mae": np.abs(stretched - mask).mean(),
        **{f"mean_{name}": by_threshold[name].mean() for name in ("e", "f", "dice", "iou")},
        **{f"adaptive_{name}": adaptive[name] for name in ("e", "f")},
        **at_half,
    }
    return scalars, by_threshold

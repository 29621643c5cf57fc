"""Means over seeds, the paired bootstrap, and scores by group of images."""

import bisect
import dataclasses
import functools
import itertools
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from cod_jax.metrics.catalogue import CATALOGUE
from cod_jax.report.datasets import ImageId
from cod_jax.report.methods import Benchmark, Method

HEADLINE = ("s_measure", "weighted_f", "mean_e", "mae")
LOWER_IS_BETTER = ("false_positive_rate", *(key for key, metric in CATALOGUE.items() if metric.lower_is_better))

RESAMPLES = 5000
CONFIDENCE = 0.95
_ALL_PAIRS_UP_TO = 6  # Methods. The pairs of more would fill pages.

_SIZE_EDGES = (0.02, 0.1, 0.25)
_SIZE_NAMES = ("under 2%", "2% to 10%", "10% to 25%", "25% or more")
_COD10K_NAME = re.compile(r"COD10K-CAM-\d+-([A-Za-z]+)-\d+-(.+)-\d+$", re.IGNORECASE)

Groups = dict[str, list[ImageId]]


class Estimate(NamedTuple):
    """A mean over seeds, with their sample standard deviation if there are several."""

    mean: float
    spread: float | None = None

    @classmethod
    def of(cls, values: Sequence[float]) -> "Estimate":
        return cls(float(np.mean(values)), float(np.std(values, ddof=1)) if len(values) > 1 else None)


class Interval(NamedTuple):
    difference: float
    low: float
    high: float

    @property
    def excludes_zero(self) -> bool:
        return self.low > 0 or self.high < 0


@dataclasses.dataclass(frozen=True)
class Comparison:
    """`method` less `baseline`, for each headline metric."""

    method: Method
    baseline: Method
    images: int
    intervals: dict[str, Interval]


def estimates(benchmark: Benchmark, method: Method) -> dict[str, Estimate]:
    """Each score of a summary that the method has on this dataset."""
    values = defaultdict(list)
    for sheet in method.sheets(benchmark.name):
        for metric, value in sheet.summary().items():
            if value is not None:
                values[metric].append(value)
    return {metric: Estimate.of(seeds) for metric, seeds in values.items()}


def score_array(benchmark: Benchmark, method: Method, images: Sequence[ImageId]) -> np.ndarray:
    """(images, seeds, headline metrics)."""
    seeds = benchmark.rows[method]
    return np.array([[[rows[image][metric] for metric in HEADLINE] for rows in seeds] for image in images])


def compare(benchmark: Benchmark, baseline: Method | None, seed: int) -> list[Comparison]:
    """Each method against the baseline. With none, every pair, or each of many against the first."""
    methods = benchmark.methods
    if baseline is None and len(methods) > _ALL_PAIRS_UP_TO:
        baseline = methods[0]
    if baseline is None:
        pairs = list(itertools.combinations(methods, 2))
    else:
        pairs = [(baseline, method) for method in methods if method != baseline and baseline in methods]
    comparisons = []
    for first, second in pairs:
        images = benchmark.shared_images(first, second)
        if len(images) > 1:
            scores = (score_array(benchmark, method, images) for method in (second, first))
            intervals = dict(zip(HEADLINE, paired_bootstrap(*scores, seed=seed), strict=True))
            comparisons.append(Comparison(second, first, len(images), intervals))
    return comparisons


def paired_bootstrap(scores: np.ndarray, baseline: np.ndarray, *, seed: int) -> list[Interval]:
    """Percentile intervals on the difference in means of two (images, seeds, metrics) arrays.

    Both sides get the same resampled images. Each gets its own resampled seeds, since two methods' runs have little
    in common for sharing a seed's number.
    """
    weights = _image_weights(len(scores), seed)
    rng = np.random.default_rng([seed, 1])

    def resampled_means(values: np.ndarray) -> np.ndarray:
        images, seeds, metrics = values.shape
        by_seed = (weights @ values.reshape(images, -1)).reshape(RESAMPLES, seeds, metrics)
        # Drawing k of k seeds would shrink their variance by (k - 1) / k, a half for two. Drawing k - 1 does not.
        drawn = rng.integers(seeds, size=(RESAMPLES, max(seeds - 1, 1)))
        return by_seed[np.arange(RESAMPLES)[:, None], drawn].mean(1)

    tail = (1 - CONFIDENCE) / 2
    lows, highs = np.quantile(resampled_means(scores) - resampled_means(baseline), [tail, 1 - tail], axis=0)
    differences = scores.mean((0, 1)) - baseline.mean((0, 1))
    # Rounded, so that the noise of summation cannot make equal methods differ.
    return [Interval(*row) for row in np.stack([differences, lows, highs], 1).round(12).tolist()]


@functools.lru_cache(maxsize=1)
def _image_weights(images: int, seed: int) -> np.ndarray:
    """(resamples, images): each image's share of each resample. One draw serves all of a dataset's pairs."""
    rng = np.random.default_rng([seed, 0])
    weights = np.empty((RESAMPLES, images))
    for row in weights:
        row[:] = np.bincount(rng.integers(images, size=images), minlength=images) / images
    return weights


def by_size(images: Sequence[ImageId]) -> Groups:
    """By the share of the image that the object covers, smallest first."""
    groups: Groups = {name: [] for name in _SIZE_NAMES}
    for image in images:
        groups[_SIZE_NAMES[bisect.bisect(_SIZE_EDGES, image[1])]].append(image)
    return {name: members for name, members in groups.items() if members}


def by_class(images: Sequence[ImageId], fine: bool) -> Groups:
    """By the class in a name such as COD10K-CAM-1-Aquatic-3-Crab-72: Aquatic, or if `fine`, Aquatic / Crab."""
    groups = defaultdict(list)
    for image in images:
        if match := _COD10K_NAME.search(image[0]):
            groups[" / ".join(match.groups()) if fine else match[1]].append(image)
    return dict(sorted(groups.items()))


def group_estimates(benchmark: Benchmark, groups: Groups) -> Mapping[Method, dict[str, dict[str, Estimate]]]:
    """By method, group and headline metric."""

    def of_group(method: Method, images: Sequence[ImageId]) -> dict[str, Estimate]:
        by_metric = score_array(benchmark, method, images).mean(0).T
        return {metric: Estimate.of(seeds) for metric, seeds in zip(HEADLINE, by_metric, strict=True)}

    return {method: {name: of_group(method, images) for name, images in groups.items()} for method in benchmark.methods}

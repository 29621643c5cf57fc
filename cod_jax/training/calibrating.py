"""Fits a run's best checkpoint to its validation photos: the logits' bias and gain, and the confidences."""

import contextlib
import itertools
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import jax
import numpy as np
from ml_collections import ConfigDict

from cod_jax.console import track
from cod_jax.inference.confidence import object_evidence, photo_evidence
from cod_jax.inference.loading import load
from cod_jax.inference.model import Model
from cod_jax.inference.regions import regions
from cod_jax.inference.search import Search
from cod_jax.metrics import score_image
from cod_jax.storage.calibration import Calibration, write_calibration
from cod_jax.storage.run_folder import RunFolder
from cod_jax.training import distributed
from cod_jax.training.weights import starting_model
from input_pipeline.errors import UserError, log
from input_pipeline.examples import Photo
from input_pipeline.negatives import empty_box
from input_pipeline.parallel import thread_map
from input_pipeline.preprocessing import quantise, to_probability
from input_pipeline.views import part

MOST_PHOTOS = 300
BIASES = (0.0, -0.5, 0.5, -1.0, 1.0, -1.5, 1.5)
FEW_PHOTOS = 50
"""Fewer seldom include the hard cases, whose objects a bias fitted to easy ones would shrink."""
GAINS = (1.0, 1.5, 2.0, 3.0)
RIDGE = 0.3
_UNKNOWN = Calibration(0.0, 1.0, (0.0,) * 3, (0.0,) * 3, 0)


class Sample(NamedTuple):
    """A scene's sketch of logits, and the truth at that size."""

    logits: np.ndarray
    truth: np.ndarray


def calibrate(run: RunFolder, photos: Sequence[Photo], config: ConfigDict) -> None:
    """Each process searches its share of the photos, and of their object-free crops, as `cod predict` would."""
    with distributed.failing_together():
        model = load(run.path, dtype=config.dtype)
    if model.saved.calibration:
        return
    inherited = None
    with contextlib.suppress(UserError):  # That model may be gone by the time that a run resumes.
        inherited = starting_model(config).calibration if config.init_from else None
    # Weights that training did not better keep their own calibration, which a few new photos would only make worse.
    if model.saved.training["step"] == 0 and inherited:
        _save(run, model, inherited)
        log.info("The starting model's calibration is kept too.")
        return
    photos = sorted(photos, key=lambda photo: photo.photo_id)[:MOST_PHOTOS]

    def samples_of(photo: Photo, search: Search) -> list[Sample]:
        image, mask = photo.load()
        scenes = [(image, mask)]
        if mask.any() and (box := empty_box(image.shape, mask)):
            scenes.append((part(image, box), np.zeros((1, 1), bool)))
        sketches = ((search(scene).sketch(), truth.astype(np.uint8)) for scene, truth in scenes)
        return [
            Sample(
                logits.astype(np.float16), cv2.resize(truth, logits.shape[::-1], interpolation=cv2.INTER_NEAREST) > 0
            )
            for logits, truth in sketches
        ]

    share = photos[jax.process_index() :: jax.process_count()]
    with distributed.failing_together():
        searched = model.map(samples_of, share, Photo.bytes_to_load)
        found = list(itertools.chain(*track(searched, "Calibrating", len(share))))
    samples = list(itertools.chain(*distributed.gather(found)))
    _save(run, model, fitted := fit(samples, len(photos), inherited))
    log.info("Calibrated on %d validation photos: bias %g, gain %g.", fitted.photos, fitted.bias, fitted.gain)


def _save(run: RunFolder, model: Model, fitted: Calibration) -> None:
    with distributed.failing_together():
        if distributed.is_primary():
            write_calibration(run, model.saved.weights_digest, fitted)


def fit(samples: Sequence[Sample], photos: int, inherited: Calibration | None = None) -> Calibration:
    """The bias and gain with the best 3 S + weighted F, and then the confidences under them.

    A few photos only adjust the `inherited` confidences, which are those of the model that training started from.
    """
    pairs, prior = list(itertools.product(BIASES, GAINS)), _UNKNOWN
    if photos < FEW_PHOTOS:
        pairs, prior = [(0.0, gain) for gain in ([inherited.gain] if inherited else GAINS)], inherited or _UNKNOWN

    def merits(sample: Sample) -> list[float]:
        maps = (quantise(to_probability((sample.logits.astype(np.float32) + bias) * gain)) for bias, gain in pairs)
        scores = (score_image(levels, sample.truth).scores for levels in maps)
        return [3 * score["s_measure"] + score["weighted_f"] for score in scores]

    with_object = (sample for sample in samples if sample.truth.any())
    bias, gain = pairs[int(np.argmax(sum(map(np.array, thread_map(merits, with_object)), np.zeros(len(pairs)))))]
    scenes, objects = [], []
    for sample in samples:
        logits = (sample.logits.astype(np.float32) + bias) * gain
        found = regions(logits)
        scenes.append((photo_evidence(logits, found), bool(sample.truth.any())))
        objects += [(object_evidence(logits, region), region.of(sample.truth).mean() > 0.5) for region in found]
    return Calibration(bias, gain, regression(scenes, prior.presence), regression(objects, prior.confidence), photos)


def regression(cases: Sequence[tuple[np.ndarray, bool]], prior: tuple[float, ...]) -> tuple[float, ...]:
    """Logistic regression. A ridge holds the weights near `prior`, so that a handful of cases gives no certainty."""
    evidence = np.array([case[0] for case in cases]).reshape(-1, len(prior))
    outcomes, weights = np.array([case[1] for case in cases], float), np.array(prior)
    # Newton's steps overshoot from a prior that is sure and wrong. With the greatest possible curvature, they cannot.
    inverse = np.linalg.inv(evidence.T @ evidence / 4 + RIDGE * np.eye(len(prior)))
    for _ in range(2000):
        chances = to_probability(evidence @ weights)
        weights -= inverse @ (evidence.T @ (chances - outcomes) + RIDGE * (weights - prior))
    return tuple(weights.tolist())

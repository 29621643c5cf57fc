"""A teacher's predictions for the training examples, computed once and kept on disk."""

from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np
from ml_collections import ConfigDict

from cod_jax import runtime
from cod_jax.config import preprocessing_of
from cod_jax.console import track
from cod_jax.inference.output import resized
from cod_jax.storage.saved_model import read_config, read_model
from cod_jax.training.features import feature_shelf
from cod_jax.training.learner import Learner
from input_pipeline.entries import Shelf
from input_pipeline.errors import UserError
from input_pipeline.examples import Example, ExampleStore
from input_pipeline.preprocessing import quantise, to_probability
from input_pipeline.storage import cache_key


def check_teacher(config: ConfigDict) -> None:
    """Its map must lie on the photo as the learner's mask does."""

    def framing(config: ConfigDict) -> float | None:
        height, width, _ = preprocessing_of(config).shape
        return height / width if config.preprocess.keep_aspect else None

    if framing(read_config(config.teacher)) != framing(config):
        raise UserError(
            f"{config.teacher} frames photos in another way, so it cannot be the teacher. "
            "Use its preprocess.keep_aspect, and an image_size of its proportions."
        )


def add_lessons(config: ConfigDict, examples: Sequence[Example]) -> None:
    """Gives the examples, which share a store, the teacher's probabilities for them, from one look at each."""
    saved, store = read_model(config.teacher), examples[0].store
    saved.config.dtype = config.dtype
    teacher, seen = Learner(saved.config), ExampleStore(preprocessing_of(saved.config), store.lease)
    record = np.dtype([("mask", np.uint8, store.preprocessing.shape[:2])])

    def answer(variables: Any, image: jax.Array, levels: list[jax.Array]) -> jax.Array:
        cached: dict[str, Any] = {"features": [level[None] for level in levels]} if levels else {}
        predictions: Any = teacher.network.apply(variables, image[None], False, **cached)
        return predictions.mask[0]

    compiled = runtime.jit(answer, teacher.dtype)

    def make(missing: Iterator[Example]) -> Iterator[tuple[Example, np.ndarray]]:
        views = [example._replace(store=seen) for example in missing]
        if not views:
            return
        seen.images.fill(views, track, "Resizing photos for the teacher")
        variables = jax.device_put(saved.variables)
        for view, levels in _with_features(teacher, saved.variables, views):
            logits = resized(np.asarray(compiled(variables, view.read()[0], levels)), store.preprocessing.shape)
            yield view._replace(store=store), np.array((quantise(to_probability(logits)),), record)

    rounded = runtime.rounds_products(config.dtype)
    store.lessons = Shelf(
        store.lease, "lessons", record, lambda example: cache_key(saved.identity, rounded, example.input_key), make
    )
    store.lessons.fill(examples, track, "Asking the teacher")


def _with_features(
    teacher: Learner, variables: Any, views: list[Example]
) -> Iterator[tuple[Example, list[np.ndarray]]]:
    """If the teacher's encoder is frozen, its own training may have left these views' features in the cache."""
    if not teacher.spec.has_frozen_encoder(teacher.config):
        return ((view, []) for view in views)
    shelf = feature_shelf(teacher.network, teacher.split(variables)[1], teacher.config.dtype, views[0].store)
    return ((view, [levels[name] for name in shelf.dtype.names or ()]) for view, levels in shelf.each(views))

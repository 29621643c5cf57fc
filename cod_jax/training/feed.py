"""This process's batches, for training and for validation."""

import dataclasses
from collections.abc import Callable, Generator, Sequence

import jax
from ml_collections import ConfigDict

from cod_jax.spec import from_fields
from cod_jax.training.features import cache_features
from cod_jax.training.learner import Learner
from cod_jax.training.splits import Splits
from cod_jax.training.teaching import add_lessons
from cod_jax.trees import Tree
from input_pipeline.augmentation import Augmentation
from input_pipeline.batch_type import Batch
from input_pipeline.batches import Batches
from input_pipeline.errors import log
from input_pipeline.examples import Example

Stream = Callable[[Batches, range], Generator[Batch, None, None]]
"""Yields the batches of these steps in order, as `tf_data.stream` and `batches.stream` do."""


@dataclasses.dataclass(frozen=True)
class Feed:
    train: Batches
    val: Batches
    augmentation: Augmentation

    @classmethod
    def of(cls, config: ConfigDict, splits: Splits) -> "Feed":
        augmentation, share = from_fields(Augmentation, config.augment), (jax.process_index(), jax.process_count())
        return cls(
            Batches(splits.train, config.batch_size, config.data.edge_width, augmentation, config.seed, share),
            Batches(splits.val, config.batch_size // config.accumulate, config.data.edge_width, share=share),
            augmentation,
        )

    def add_features(self, learner: Learner, frozen: Tree) -> None:
        """Has the batches carry a teacher's predictions and a frozen encoder's outputs, where the config asks."""
        if learner.config.teacher:
            add_lessons(learner.config, self.train.examples)
        if wanted := self.wanted_features(learner):
            cache_features(learner.network, frozen, learner.config.dtype, wanted)

    def wanted_features(self, learner: Learner) -> list[tuple[Sequence[Example], list[int]]]:
        """The examples whose features are cached, and with which flips. Empty if the config does not allow it."""
        if not (learner.config.cache_features and learner.spec.has_frozen_encoder(learner.config)):
            return []
        if not self.augmentation.only_flips:
            log.info("Augmentations other than flips change the frozen features, so they are not cached.")
            return []
        # In a later round of fine-tuning, new photos can move a validation photo into training, with its flips.
        val_flips = self.augmentation.views if learner.config.init_from else [0]
        return [(self.train.examples, self.augmentation.views), (self.val.examples, val_flips)]

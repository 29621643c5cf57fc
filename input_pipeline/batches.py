"""Batches of image, mask and edge. Each is a pure function of seed and step, so a resumed run needs no input state."""

import functools
from collections.abc import Generator, Sequence

import numpy as np

from input_pipeline.augmentation import Augmentation
from input_pipeline.batch_type import Batch
from input_pipeline.edges import edge_map
from input_pipeline.examples import Example
from input_pipeline.parallel import thread_map

_SHUFFLE, _AUGMENT = 0, 1
_ALIGNMENT = 64


class Batches:
    """`batches[step]` is this process's rows of that step's global batch.

    The examples form one endless stream, so the last batch of an epoch is filled from the next one.

    Args:
        augmentation: None gives the examples unchanged and in order, for validation.
        share: This process's index, and the number of processes.
    """

    def __init__(
        self,
        examples: Sequence[Example],
        batch_size: int,
        edge_width: int,
        augmentation: Augmentation | None = None,
        seed: int = 0,
        share: tuple[int, int] = (0, 1),
    ) -> None:
        self.examples, self.batch_size = examples, batch_size
        self.steps_per_epoch = -(-len(examples) // batch_size)
        self._edge_width, self._augmentation, self._seed = edge_width, augmentation, seed
        process, processes = share
        self._rows = range(process * batch_size // processes, (process + 1) * batch_size // processes)
        self._order = functools.lru_cache(maxsize=4)(self._shuffle)

    def _shuffle(self, epoch: int) -> np.ndarray:
        return np.random.default_rng([self._seed, _SHUFFLE, epoch]).permutation(len(self.examples))

    def __getitem__(self, step: int) -> Batch:
        columns: list[np.ndarray] = []
        for row, position in enumerate(step * self.batch_size + row for row in self._rows):
            epoch, index = divmod(position, len(self.examples))
            example = self.examples[self._order(epoch)[index] if self._augmentation else index]
            (image, mask), flip = example.read_for_training() if self._augmentation else example.read(), 0
            if self._augmentation:
                image, mask, flip = self._augmentation(
                    image, mask, np.random.default_rng([self._seed, _AUGMENT, position])
                )
            # Derived last, the edge is as sharp and as wide under any augmentation.
            arrays = [image, mask, edge_map(mask, self._edge_width), *example.flipped(flip).read_features()]
            columns = columns or [_aligned_rows(len(self._rows), array) for array in arrays]
            for column, array in zip(columns, arrays, strict=True):
                column[row] = array
        batch = Batch(image=columns[0], mask=columns[1], edge=columns[2])
        if features := tuple(columns[3:]):
            batch["features"] = features
        return batch


def _aligned_rows(count: int, like: np.ndarray) -> np.ndarray:
    """Room for `count` such arrays, at an address where TensorFlow takes them without a copy."""
    size = count * like.nbytes
    room = np.empty(size + _ALIGNMENT, np.uint8)
    start = -room.ctypes.data % _ALIGNMENT
    return room[start : start + size].view(like.dtype).reshape(count, *like.shape)


def stream(batches: Batches, steps: range) -> Generator[Batch, None, None]:
    """The batches at these steps, made ahead on threads. It equals `tf_data.stream`, and needs no TensorFlow."""
    yield from thread_map(batches.__getitem__, steps)

"""What every dataset offers, and the two simplest kinds: folders and generated scenes."""

import abc
import hashlib
import os
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from input_pipeline import synthetic
from input_pipeline.errors import UserError, log
from input_pipeline.folders import Pair, match_folders, pair_folders
from input_pipeline.images import Encoded, read_image, read_mask
from input_pipeline.layouts import SEPARATOR, Layout
from input_pipeline.parallel import thread_map

SIZE_TOLERANCE = 0.05
_SIZE_NOTES = 3
_CHUNK = 64  # Pairs hashed in one task: a small file costs less to hash than to hand to a thread.


class Dataset(abc.ABC):
    """Photos and their masks, by index.

    Attributes:
        name: What tables and JSON call it.
        keys: One distinct name for each example. A prediction is written to `<key>.png`.
        spec: A DATASET string, with absolute paths, that reopens exactly this dataset in any role.
        paths: The folders that it reads, where no output may go.
    """

    def __init__(self, name: str, keys: Sequence[str], spec: str, paths: tuple[Path, ...] = ()) -> None:
        self.name = name
        self.keys = keys
        self.spec = spec
        self.paths = paths
        self._noted: set[int] = set()

    def __len__(self) -> int:
        return len(self.keys)

    def load(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        """The uint8 (H, W, 3) photo, and the bool mask at its own size. Safe to call from several threads."""
        image_source, mask_source = self.sources(index)
        image, mask = read_image(image_source), read_mask(mask_source)
        if image.shape[:2] != mask.shape:
            image_name, mask_name = self.labels(index)
            sizes = f"{image_name} is {size_text(image.shape)} but its mask {mask_name} is {size_text(mask.shape)}"
            if not sizes_agree(image.shape, mask.shape):
                raise UserError(f"{sizes}. Check that they belong together and are the same way up.")
            if index not in self._noted and len(self._noted) < _SIZE_NOTES:
                self._noted.add(index)
                more = " `cod check` lists any others." if len(self._noted) == _SIZE_NOTES else ""
                log.warning("%s. Using the mask at its own size.%s", sizes, more)
        return image, mask

    def labels(self, index: int) -> tuple[str, str]:
        """What messages call an example's photo and its mask."""
        return (f"{self.name}/{self.keys[index]}",) * 2

    @abc.abstractmethod
    def sources(self, index: int) -> tuple[Path | Encoded | np.ndarray, Path | Encoded | np.ndarray]:
        """The photo and the mask, not yet decoded."""

    @abc.abstractmethod
    def fingerprint(self) -> str:
        """A digest of the keys and the content. It does not depend on where the dataset lies."""


class FolderDataset(Dataset):
    """A folder of photos and a folder of masks."""

    def __init__(self, layout: Layout, pairs: Sequence[Pair]) -> None:
        spec = f"{layout.images}{SEPARATOR}{layout.masks}"
        super().__init__(layout.name, [key for key, _, _ in pairs], spec, (layout.images, layout.masks))
        self._pairs = pairs

    @classmethod
    def open(cls, layout: Layout) -> "FolderDataset":
        """Pairs the files. Every photo needs a mask."""
        if layout.shares_masks:
            pairs, without_mask, _ = match_folders(layout.images, layout.masks)
            if pairs and not without_mask:  # The spare masks are the other part's, and need no note.
                return cls(layout, pairs)
        return cls(layout, pair_folders(layout.images, layout.masks))

    def sources(self, index: int) -> tuple[Path, Path]:
        return self._pairs[index][1:]

    def labels(self, index: int) -> tuple[str, str]:
        image, mask = self.sources(index)
        return str(image), str(mask)

    def fingerprint(self) -> str:
        # Sizes and dates would be quicker, but a copy changes dates and an edit can keep both.
        chunks = (self._pairs[start : start + _CHUNK] for start in range(0, len(self), _CHUNK))
        return digest(part for parts in thread_map(_digest_pairs, chunks) for part in parts)


class SyntheticDataset(Dataset):
    """Generated scenes. Datasets with different seeds share none."""

    def __init__(self, count: int, seed: int) -> None:
        keys = [f"scene_{index:06d}" for index in range(count)]
        super().__init__("synthetic", keys, f"synthetic:{count}{SEPARATOR}seed={seed}")
        self._seed = seed

    def sources(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        return synthetic.scene(self._seed, range(len(self))[index])

    def fingerprint(self) -> str:
        return digest([f"{self.spec} {synthetic.VERSION}".encode()])


def sizes_agree(image_shape: Sequence[int], mask_shape: Sequence[int]) -> bool:
    """Whether a mask covers the same view as its photo: a few percent or pixels off, or a resized copy."""
    (height, width), (mask_height, mask_width) = image_shape[:2], mask_shape[:2]
    sides = ((height, mask_height), (width, mask_width))
    close = all(abs(side - mask_side) <= max(2, SIZE_TOLERANCE * side) for side, mask_side in sides)
    return close or abs(mask_height * width / (mask_width * height) - 1) <= SIZE_TOLERANCE


def size_text(shape: Sequence[int]) -> str:
    """Width by height, as image viewers show it."""
    return f"{shape[1]}x{shape[0]}"


def digest(parts: Iterable[bytes]) -> str:
    """One hexadecimal digest of a sequence of byte strings."""
    combined = hashlib.sha256()
    for part in parts:
        combined.update(hashlib.sha256(part).digest())
    return combined.hexdigest()


def _digest_pairs(pairs: Sequence[Pair]) -> list[bytes]:
    try:
        return [
            digest([os.fsencode(key), image.read_bytes(), mask.read_bytes()]).encode() for key, image, mask in pairs
        ]
    except OSError as error:
        raise UserError(f"Cannot read {error.filename}: {error.strerror}.") from error

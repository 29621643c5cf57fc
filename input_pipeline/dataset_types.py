"""What every dataset offers, and the two simplest kinds: folders and generated scenes."""

import abc
import functools
import hashlib
import os
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from input_pipeline import synthetic
from input_pipeline.errors import UserError, log
from input_pipeline.folders import Pair
from input_pipeline.image_files import Encoded
from input_pipeline.images import content_id, note_frames, pixel_count, read_photo
from input_pipeline.layouts import Layout
from input_pipeline.masks import Meaning, decide, spread
from input_pipeline.parallel import thread_map
from input_pipeline.specs import SEPARATOR

SIZE_TOLERANCE = 0.05
_SIZE_NOTES = 3
_BYTES_PER_PIXEL = 16
_CHUNK = 64  # Pairs hashed in one task: a small file costs less to hash than to hand to a thread.


class Dataset(abc.ABC):
    """Photos and their masks, by index.

    Attributes:
        name: What tables and JSON call it.
        keys: One distinct name for each example. A prediction is written to `<key>.png`.
        spec: A DATASET string, with absolute paths, that reopens exactly this dataset in any role.
        paths: The folders that it reads, where no output may go.
        foreground: The text of the `::foreground=` option, if it was given.
    """

    def __init__(
        self, name: str, keys: Sequence[str], spec: str, paths: tuple[Path, ...] = (), foreground: str | None = None
    ) -> None:
        self.name = name
        self.keys = keys
        self.spec = spec
        self.paths = paths
        self.foreground = foreground
        self._noted: set[int] = set()

    def __len__(self) -> int:
        return len(self.keys)

    @functools.cached_property
    def meaning(self) -> Meaning:
        """How its masks are read. Raises `AmbiguousMasks` if that cannot be told."""
        masks = (functools.partial(self._mask_source, index) for index in spread(len(self)))
        return decide(masks, self.paths[-1] if self.paths else self.name, self.foreground)

    @property
    def reading(self) -> str:
        """How its masks are read, in words."""
        return str(self.meaning)

    def load(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        """The uint8 (H, W, 3) photo, and the bool mask at its own size. Safe to call from several threads."""
        image_source, mask_source = self.sources(index)
        (image, _, _, frames), mask = read_photo(image_source), self.meaning.read(mask_source)
        note_frames(image_source, frames)
        if image.shape[:2] != mask.shape:
            image_name, mask_name = self.labels(index)
            sizes = f"{image_name} is {size_text(image.shape)} but its mask {mask_name} is {size_text(mask.shape)}"
            if not sizes_agree(image.shape, mask.shape):
                named = filter(os.path.isabs, (image_name, mask_name))
                raise UserError(f"{sizes}. Check that they belong together and are the same way up.", *named)
            if index not in self._noted and len(self._noted) < _SIZE_NOTES:
                self._noted.add(index)
                more = " `cod check` lists any others." if len(self._noted) == _SIZE_NOTES else ""
                log.warning("%s. Using the mask at its own size.%s", sizes, more)
        return image, mask

    def mask(self, index: int) -> np.ndarray:
        """The bool mask alone."""
        return self.meaning.read(self._mask_source(index))

    def pixel_count(self, index: int) -> int:
        """The size of the photo or of its mask, whichever is larger, from their headers. 0 if they cannot be read."""
        try:
            return max(map(pixel_count, self.sources(index)))
        except UserError:
            return 0

    def bytes_to_load(self, index: int) -> int:
        """About the most memory that `load` takes."""
        return _BYTES_PER_PIXEL * self.pixel_count(index)

    def labels(self, index: int) -> tuple[str, str]:
        """What messages call an example's photo and its mask."""
        return (f"{self.name}/{self.keys[index]}",) * 2

    def photo_id(self, index: int) -> str:
        """The photo's `content_id`."""
        return self._ids[index][0]

    def pair_id(self, index: int) -> str:
        """A digest of the photo, its mask and how masks are read, but not of any name or path."""
        return digest(part.encode() for part in (*self._ids[index], self.meaning.identity))

    def has_changed(self, index: int) -> bool:
        """Whether the example's files now differ from what its ids were computed from."""
        return False

    @abc.abstractmethod
    def sources(self, index: int) -> tuple[Path | Encoded | np.ndarray, Path | Encoded | np.ndarray]:
        """The photo and the mask, not yet decoded."""

    @abc.abstractmethod
    def fingerprint(self) -> str:
        """A digest of the keys and the content. It does not depend on where the dataset lies."""

    def format_1_fingerprint(self) -> str:
        """The fingerprint without `::foreground=`, which the masks of a format 1 run may need in order to resume."""
        return self.fingerprint()

    @functools.cached_property
    def _ids(self) -> list[tuple[str, str]]:
        # Sizes and dates would be quicker, but a copy changes dates and an edit can keep both.
        chunks = (range(len(self))[start : start + _CHUNK] for start in range(0, len(self), _CHUNK))
        return [ids for chunk in thread_map(lambda chunk: list(map(self._ids_of, chunk)), chunks) for ids in chunk]

    def _mask_source(self, index: int) -> Path | Encoded | np.ndarray:
        return self.sources(index)[1]

    def _ids_of(self, index: int) -> tuple[str, str]:
        photo, mask = self.sources(index)
        return content_id(photo), content_id(mask)


class FolderDataset(Dataset):
    """A folder of photos and a folder of masks."""

    def __init__(self, layout: Layout, pairs: Sequence[Pair]) -> None:
        keys = [key for key, _, _ in pairs]
        super().__init__(layout.name, keys, layout.spec, (layout.images, layout.masks), layout.foreground)
        self._pairs = pairs

    def sources(self, index: int) -> tuple[Path, Path | np.ndarray]:
        return self._pairs[index][1:]

    def labels(self, index: int) -> tuple[str, str]:
        _, image, mask = self._pairs[index]
        return str(image), str(mask)

    def has_changed(self, index: int) -> bool:
        return self._ids_of(index) != self._ids[index]

    def fingerprint(self) -> str:
        return digest([*self._pair_digests(), *([f"foreground={self.foreground}".encode()] if self.foreground else [])])

    def format_1_fingerprint(self) -> str:
        return digest(self._pair_digests())

    def _pair_digests(self) -> Iterable[bytes]:
        return (
            _joined([hashlib.sha256(os.fsencode(key)).digest(), *map(bytes.fromhex, ids)]).encode()
            for key, ids in zip(self.keys, self._ids, strict=True)
        )


class SyntheticDataset(Dataset):
    """Generated scenes. Datasets with different seeds share none."""

    def __init__(self, count: int, seed: int) -> None:
        keys = [f"scene_{index:06d}" for index in range(count)]
        super().__init__("synthetic", keys, f"synthetic:{count}{SEPARATOR}seed={seed}")
        self._seed = seed
        self.meaning = Meaning()

    def sources(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        return synthetic.scene(self._seed, range(len(self))[index])

    def pixel_count(self, index: int) -> int:
        return synthetic.SIZE**2

    def fingerprint(self) -> str:
        return digest([f"{self.spec} {synthetic.VERSION}".encode()])

    def _ids_of(self, index: int) -> tuple[str, str]:
        return (digest([f"synthetic {synthetic.VERSION} {self._seed} {index}".encode()]),) * 2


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
    return _joined(hashlib.sha256(part).digest() for part in parts)


def _joined(digests: Iterable[bytes]) -> str:
    return hashlib.sha256(b"".join(digests)).hexdigest()

"""The cache's entries: a checksummed file for each, which is made again if it is ever found missing or damaged."""

import contextlib
import os
import zlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, Generic, TypeVar, cast

import numpy as np

from input_pipeline.cache import Lease, writing_to
from input_pipeline.cache_files import ENTRIES
from input_pipeline.errors import UserError, log
from input_pipeline.folders import counted
from input_pipeline.storage import replacing

T = TypeVar("T")

Track = Callable[[Iterable[Any], str, int], Iterable[Any]]
"""Shows progress over items, given a description and their number."""

_BLOCK = 4096
_CHECKSUM_SIZE = 4


def entry_path(root: Path, kind: str, key: str) -> str:
    return os.path.join(root, ENTRIES, f"{key}.{kind}")


def read_entry(path: str) -> memoryview | None:
    """None unless it is just as it was written. It is read, not mapped, so memory does not grow with the cache."""
    try:
        with open(path, "rb", buffering=0) as file:
            data = memoryview(file.read())
    except OSError:
        return None
    content = data[:-_CHECKSUM_SIZE]
    return content if data[-_CHECKSUM_SIZE:] == _checksum(path, content) else None


def write_entry(path: str, content: bytes) -> None:
    """It is not forced to disk: what a power cut tears, the checksum catches."""
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with (
        contextlib.suppress(FileNotFoundError),  # Another process cleared the cache meanwhile.
        replacing(Path(path), durable=False) as temporary,
        temporary.open("wb") as file,
    ):
        file.writelines([content, _checksum(path, memoryview(content))])


def _checksum(path: str, content: memoryview) -> bytes:
    """A CRC of the name and of each block's sum. A CRC of all the bytes would slow every read of every epoch."""
    whole = len(content) - len(content) % _BLOCK
    sums = np.frombuffer(content[:whole], np.uint64).reshape(-1, _BLOCK // 8).sum(1)
    digest = b"".join([os.path.basename(path).encode(), sums.tobytes(), content[whole:]])
    return zlib.crc32(digest).to_bytes(_CHECKSUM_SIZE, "little")


class Shelf(Generic[T]):
    """The cached records of one function, which all have one dtype.

    Args:
        kind: One of `cache_files.KINDS`.
        key: An item's `cache_key`, of everything that its record depends on.
        make: Yields each item with its record. It draws items only as it needs them, and may batch them.
    """

    def __init__(
        self,
        lease: Lease,
        kind: str,
        dtype: np.dtype,
        key: Callable[[T], str],
        make: Callable[[Iterator[T]], Iterable[tuple[T, np.ndarray]]],
    ) -> None:
        self.dtype, self._lease, self._kind, self._key, self.make = dtype, lease, kind, key, make
        self._has_warned = False

    def path(self, item: T) -> str:
        return entry_path(self._lease.root, self._kind, self._key(item))

    def missing(self, items: Iterable[T]) -> list[T]:
        return [item for item in items if not self._is_there(self.path(item))]

    def fill(self, items: Iterable[T], track: Track, description: str, extra_bytes: int = 0) -> None:
        """Holds the items' entries and makes those that are missing. `make` writes `extra_bytes` elsewhere for each."""
        wanted = {self.path(item): item for item in items}
        self._lease.hold(wanted)
        missing = {path: item for path, item in wanted.items() if not self._is_there(path)}
        if missing:
            needed = len(missing) * (self.dtype.itemsize + _CHECKSUM_SIZE + extra_bytes)
            self._lease.make_room(needed, counted(len(missing), self._kind.removesuffix("s")))
            for _ in track(self._share_out(missing), description, len(missing)):
                pass

    def _share_out(self, missing: dict[str, T]) -> Iterator[None]:
        """Processes that want the same entries divide them, and none waits for another, which may be dead.

        Each first makes the entries that it is first to claim, and then any that are still missing.
        """
        with writing_to(self._lease.root):
            (self._lease.root / ENTRIES).mkdir(exist_ok=True)
        for takes in (self._claim, lambda path: not self._is_there(path)):
            for item, record in self.make(item for path, item in missing.items() if takes(path)):
                self.write(item, record)
                with contextlib.suppress(OSError):
                    os.unlink(f"{self.path(item)}.claim")
                yield

    def _claim(self, path: str) -> bool:
        with writing_to(self._lease.root), contextlib.suppress(FileExistsError):
            if not self._is_there(path):
                Path(f"{path}.claim").touch(exist_ok=False)
                return True
        return False

    def _is_there(self, path: str) -> bool:
        try:
            return os.path.getsize(path) == self.dtype.itemsize + _CHECKSUM_SIZE
        except OSError:
            return False

    def each(self, items: Iterable[T]) -> Iterator[tuple[T, np.void]]:
        """Every item with its record, for one use: those that are missing are made and not kept. They come last."""
        missing = []
        for item in items:
            if self._is_there(self.path(item)):
                yield item, self.read(item)
            else:
                missing.append(item)
        yield from ((item, cast(np.void, record[()])) for item, record in self.make(iter(missing)))

    def write(self, item: T, record: np.ndarray) -> None:
        with writing_to(self._lease.root):
            write_entry(self.path(item), record.tobytes())

    def read(self, item: T) -> np.void:
        """Safe to call from several threads."""
        content: Any = read_entry(self.path(item))
        if content is None:
            if not self._has_warned:
                self._has_warned = True
                log.warning("%s is damaged or gone. It is made again, as are any others.", self.path(item))
            ((_, record),) = self.make(iter([item]))
            with contextlib.suppress(UserError):  # A run under way outlives a disk that has filled.
                self.write(item, record)
            content = record.tobytes()
        return np.frombuffer(content, self.dtype)[0]

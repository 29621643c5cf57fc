"""Where caches live, and files that are either whole or absent."""

import contextlib
import hashlib
import json
import math
import os
import shutil
import uuid
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from input_pipeline.errors import UserError, log
from input_pipeline.paths import writable_path

CACHE_VARIABLE = "COD_JAX_CACHE"


def cache_folder(name: str = "") -> Path:
    """A folder in the cache, or the cache's own. It is not created."""
    if chosen := os.environ.get(CACHE_VARIABLE):
        return writable_path(chosen, CACHE_VARIABLE) / name
    import platformdirs  # A bare machine that sets the variable does without it.

    return Path(platformdirs.user_cache_dir("cod-jax"), name)


def cache_key(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:32]


@contextlib.contextmanager
def replacing(path: Path, durable: bool = True) -> Iterator[Path]:
    """A temporary path that takes the place of `path` once it is written and, if `durable`, on disk."""
    temporary = path.parent / f".{uuid.uuid4().hex}.tmp"
    try:
        yield temporary
        if durable:
            with temporary.open("rb+") as file:
                os.fsync(file.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def write_json(path: Path, value: Any) -> None:
    with replacing(path) as temporary:
        temporary.write_text(json.dumps(value, indent=1), encoding="utf-8")


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise UserError(f"{path} is damaged ({error}). Restore it from a copy.", path) from None


class RecordFile:
    """A cached array of fixed-size records. They are read, not mapped, so memory use does not grow with the file."""

    def __init__(self, kind: str, key: str, dtype: np.dtype, count: int) -> None:
        self.kind, self.key, self.dtype, self.count = kind, key, dtype, count
        self.path = cache_folder(kind) / f"{key}.records"

    def _is_whole(self) -> bool:
        return self.path.exists() and self.path.stat().st_size == self.count * self.dtype.itemsize

    def build(self, records_from: Callable[[int], Iterable[np.ndarray]]) -> None:
        """Writes the file unless it is there. An interrupted build goes on where it stopped; rivals wait for it."""
        from filelock import FileLock

        if self._is_whole():
            return
        self.path.parent.mkdir(parents=True, exist_ok=True)
        partial = self.path.with_suffix(".partial")
        with FileLock(self.path.with_suffix(".lock")):
            if self._is_whole():
                return
            with partial.open("ab") as file:
                done = file.tell() // self.dtype.itemsize
                file.truncate(done * self.dtype.itemsize)
                self._state_size(self.count - done)
                try:
                    for record in records_from(done):
                        file.write(record.tobytes())
                except UserError:  # Mending a source file changes the key, so this would never be finished.
                    file.truncate(0)
                    raise
                file.flush()
                os.fsync(file.fileno())
            partial.replace(self.path)

    def _state_size(self, count: int) -> None:
        needed, free = count * self.dtype.itemsize, shutil.disk_usage(self.path.parent).free
        what = f"{count:,} {self.kind} ({math.ceil(needed / 1e6):,} MB) in {self.path.parent}"
        if needed > free:
            raise UserError(
                f"No room for {what}: {free // 10**6:,} MB are free. Set {CACHE_VARIABLE} to another folder."
            )
        log.info("Caching %s", what)

    def read(self, index: int) -> np.ndarray:
        record = np.empty(1, self.dtype)
        with self.path.open("rb", buffering=0) as file:
            file.seek(int(index) * self.dtype.itemsize)
            if file.readinto(record.view(np.uint8).data) != self.dtype.itemsize:
                raise UserError(f"{self.path} is cut short. Delete it and run again.")
        return record[0]

    def first_bytes(self) -> np.ndarray:
        """Each record's first byte, without reading the rest."""
        values = bytearray()
        with self.path.open("rb", buffering=0) as file:
            for index in range(self.count):
                file.seek(index * self.dtype.itemsize)
                values += file.read(1)
        return np.frombuffer(values, np.uint8)

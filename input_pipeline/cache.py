"""The cache's size: its limit, what live processes are using, and the eviction of what was least recently used."""

import contextlib
import functools
import os
import re
import shutil
import time
import uuid
import weakref
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from filelock import FileLock

from input_pipeline.cache_files import CacheFile, list_files
from input_pipeline.errors import UserError, log
from input_pipeline.storage import CACHE_VARIABLE, cache_folder

LIMIT_VARIABLE = "COD_JAX_CACHE_LIMIT"
DEFAULT_LIMIT = "50GB"

_UNITS = {"TB": 10**12, "GB": 10**9, "MB": 10**6, "KB": 10**3}
_LEASES = "in-use"
_DAY = 24 * 3600


def size_limit() -> int:
    """In bytes."""
    text = os.environ.get(LIMIT_VARIABLE) or DEFAULT_LIMIT
    if not (match := re.fullmatch(r"0|(\d{1,15}(?:\.\d+)?) *([KMGT])B?", text.strip().upper())):
        raise UserError(f"{LIMIT_VARIABLE} is {text!r}. Give a size with its unit, such as 500MB or 20GB.")
    return round(float(match[1]) * _UNITS[f"{match[2]}B"]) if match[1] else 0


def bytes_text(size: int) -> str:
    unit = next((unit for unit, scale in _UNITS.items() if size >= scale), "KB")
    return f"{size / _UNITS[unit]:,.1f} {unit}"


@contextlib.contextmanager
def writing_to(root: Path) -> Iterator[None]:
    """Turns the system's refusal to write into a line that names the cache."""
    try:
        yield
    except OSError as error:
        cause = error.strerror or error
        raise UserError(
            f"Cannot write to the cache in {root}: {cause}. Set {CACHE_VARIABLE} to another folder.", root
        ) from error


class Lease:
    """Keeps files from eviction by any process, until it is closed, dropped, or its process ends in any way.

    It is a list of names beside a lock, which the system releases even after `kill -9`.
    """

    def __init__(self) -> None:
        self.root, self._limit = cache_folder(), size_limit()
        self._list = self.root / _LEASES / f"{uuid.uuid4().hex}.names"
        self._paths: set[str] = set()
        self._has_warned = False
        lock = FileLock(self._list.with_suffix(".lock"), thread_local=False)
        with _exclusive(self.root):
            lock.acquire()
            self._list.touch()
        self._release = weakref.finalize(self, _release, lock, self._list)

    def hold(self, paths: Iterable[str | Path]) -> None:
        """Marks files as in use, and as just used. They need not exist yet."""
        new = set(map(str, paths)) - self._paths
        with _exclusive(self.root), self._list.open("a") as file:
            file.writelines(f"{os.path.basename(path)}\n" for path in new)
        self._paths |= new
        mark_used(new)

    def check_room(self, needed: int, what: str) -> None:
        """Refuses what `make_room` would, and evicts nothing."""
        self._check_room(needed, what, shutil.disk_usage(self.root).free, _held_and_spare(self.root)[1])

    def _check_room(self, needed: int, what: str, free: int, spare: list[CacheFile]) -> None:
        if needed > free + _size(spare):
            raise UserError(
                f"No room for {what} ({bytes_text(needed)}) in {self.root}: {bytes_text(free)} are free. "
                f"Set {CACHE_VARIABLE} to another folder.",
                self.root,
            )

    def make_room(self, needed: int, what: str) -> None:
        """Evicts enough for `needed` more bytes. The limit gives way to what is in use; the disk cannot."""
        with _exclusive(self.root):
            held, spare = _held_and_spare(self.root)
            free = shutil.disk_usage(self.root).free
            self._check_room(needed, what, free, spare)
            _evict(spare, max(_size(held) + _size(spare) + needed - self._limit, needed - free))
        log.info("Caching %s (%s) in %s", what, bytes_text(needed), self.root)
        if _size(held) + needed > self._limit and not self._has_warned:
            self._has_warned = True
            log.warning(
                "The cache will exceed its limit of %s until this run ends. Raise %s to keep it all for the next.",
                *(bytes_text(self._limit), LIMIT_VARIABLE),
            )

    def close(self) -> None:
        """Frees the files, and brings the cache back within its limit."""
        mark_used(self._paths)
        self._release()
        with contextlib.suppress(UserError):  # The work is done, and must not fail for want of tidying.
            _trim(self.root, self._limit)


def hold_until_exit(paths: Iterable[str | Path]) -> None:
    _process_lease(cache_folder()).hold(paths)


@functools.cache
def _process_lease(root: Path) -> Lease:
    return Lease()


def mark_used(paths: Iterable[str]) -> None:
    for path in paths:
        with contextlib.suppress(OSError):  # Not yet written, or another user's.
            os.utime(path)


def trim_daily() -> None:
    """For processes that only add compiled programs, and must not list the whole cache each time they start."""
    root, limit = cache_folder(), size_limit()
    stamp = root / _LEASES / "trimmed"
    with writing_to(root):
        if not stamp.exists() or time.time() - stamp.stat().st_mtime > _DAY:
            _trim(root, limit)
            stamp.touch()


def cache_usage() -> dict[str, Any]:
    """What `cod cache --json` prints: the cache's folder, its limit, and what it holds. Sizes are in bytes."""
    root, limit = cache_folder(), size_limit()
    held, spare = _held_and_spare(root)
    kinds: dict[str, dict[str, int]] = {}
    for file in held + spare:
        totals = kinds.setdefault(file.kind, {"entries": 0, "bytes": 0})
        totals["entries"] += 1
        totals["bytes"] += file.size
    return {
        "folder": str(root),
        "limit_bytes": limit,
        "bytes": _size(held) + _size(spare),
        "in_use_bytes": _size(held),
        "kinds": dict(sorted(kinds.items())),
    }


def clear_cache() -> int:
    """Deletes all that we cached and no live process is using, and returns its size in bytes."""
    root = cache_folder()
    if not any(list_files(root)):
        return 0
    with _exclusive(root):
        spare = _held_and_spare(root)[1]
        for file in spare:
            file.delete()
    return _size(spare)


def _trim(root: Path, limit: int) -> None:
    with _exclusive(root):
        held, spare = _held_and_spare(root)
        _evict(spare, _size(held) + _size(spare) - limit)


def _evict(files: list[CacheFile], excess: int) -> None:
    for file in sorted(files):
        if excess <= 0:
            break
        with contextlib.suppress(PermissionError):  # Another user's, in a shared cache.
            file.delete()
            excess -= file.size


def _size(files: Iterable[CacheFile]) -> int:
    return sum(file.size for file in files)


@contextlib.contextmanager
def _exclusive(root: Path) -> Iterator[None]:
    """No file is evicted between a process's looking for it and its lease on it."""
    with writing_to(root):
        (root / _LEASES).mkdir(parents=True, exist_ok=True)
        with FileLock(root / _LEASES / "lock"):
            yield


def _held_and_spare(root: Path) -> tuple[list[CacheFile], list[CacheFile]]:
    names: set[str] = set()
    for lease in (root / _LEASES).glob("[0-9a-f]" * 32 + ".names"):
        lock = FileLock(lease.with_suffix(".lock"))
        try:
            lock.acquire(timeout=0)
        except OSError:  # Its process lives, or it is another user's and we cannot tell.
            with contextlib.suppress(FileNotFoundError):
                names.update(lease.read_text().split())
        else:
            _release(lock, lease)
    files = list(list_files(root))
    return [file for file in files if file.name in names], [file for file in files if file.name not in names]


def _release(lock: Any, lease: Path) -> None:
    lock.release()
    for path in (lease, lease.with_suffix(".lock")):
        with contextlib.suppress(OSError):
            path.unlink()

"""Which files in the cache's folder are ours. The folder may be a user's own, so nothing else is counted or deleted."""

import contextlib
import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

ENTRIES = "entries"
KINDS = ("photos", "crops", "images", "features", "lessons", "compiled")
"""An entry is the file ENTRIES/KEY.KIND."""

_KEY = "[0-9a-f]{32}"
_UNUSED = "leftovers"
# By folder, the names that we write there, as groups that are named for their kind.
_OURS = {
    ENTRIES: "|".join(rf"(?P<{kind}>{_KEY}\.{kind})" for kind in KINDS)
    + rf"|(?P<{_UNUSED}>\.{_KEY}\.tmp|{_KEY}\.[a-z]+\.claim)",
    "tfds": rf"(?P<tfds>{_KEY})|(?P<{_UNUSED}>\.incomplete-\w{{8}})",
    "compiled/xla_gpu_per_fusion_autotune_cache_dir": r"(?P<compiled>[\w=+-]{32,}\.textproto)",
    # Version 0.1 kept a file for each dataset, and let JAX name the compiled programs.
    "images": rf"(?P<{_UNUSED}>{_KEY}\.(?:records|partial|lock))",
    "features": rf"(?P<{_UNUSED}>{_KEY}\.(?:records|partial|lock))",
    "compiled": r"(?P<compiled>.+-[0-9a-f]{64}-(?:cache|atime))",
}


class CacheFile(NamedTuple):
    """A file, or one of TFDS's folders. They sort from the least recently used.

    Attributes:
        name: What a lease calls it. A TFDS folder that is still being written has the name that it will take.
    """

    used: int
    path: str
    kind: str
    size: int
    name: str

    def delete(self) -> None:
        with contextlib.suppress(FileNotFoundError):
            (shutil.rmtree if os.path.isdir(self.path) else os.unlink)(self.path)


def list_files(root: Path) -> Iterator[CacheFile]:
    """All that we wrote under `root`. Other processes may add and remove files meanwhile."""
    for folder, names in _OURS.items():
        pattern = re.compile(names)
        for item in _listing(root / folder):
            if (match := pattern.fullmatch(item.name)) and not item.is_symlink():
                with contextlib.suppress(FileNotFoundError):
                    status, kind = item.stat(), str(match.lastgroup)
                    if folder != "tfds" and item.is_file():
                        yield CacheFile(status.st_mtime_ns, item.path, kind, status.st_size, item.name)
                    elif folder == "tfds" and (shard := _converted_shard(Path(item.path))):
                        yield CacheFile(status.st_mtime_ns, item.path, kind, shard.stat().st_size, shard.parent.name)


def _listing(folder: Path) -> Iterator[os.DirEntry[str]]:
    if folder.is_dir():
        with os.scandir(folder) as items:
            yield from items


def _converted_shard(folder: Path) -> Path | None:
    """The file in a folder that holds one converted shard and nothing else."""
    files = [path for path in folder.rglob("*") if not path.is_dir()]
    return files[0] if [file.name for file in files] == ["records.array_record"] else None

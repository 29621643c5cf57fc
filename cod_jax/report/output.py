"""The report's folder. It replaces only what an earlier report wrote and nobody has edited since."""

import hashlib
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from input_pipeline.errors import UserError
from input_pipeline.storage import read_json, replacing, write_json

PAGE = "index.html"

_MANIFEST = ".cod-report.json"
_OUR_NAME = re.compile(r"((tables|figures)/)?[a-z0-9-]+\.[a-z]+")


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


class ReportFolder:
    """Refuses at once if the page's place is taken, so that the user does not wait for a report to hear it."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._written: dict[str, list[str]] = {}
        if (path / _MANIFEST).is_file() and isinstance(listed := read_json(path / _MANIFEST), dict):
            self._written = {n: d for n, d in listed.items() if _OUR_NAME.fullmatch(n) and isinstance(d, list)}
        self._check([PAGE])

    def _is_ours(self, name: str) -> bool:
        file = self.path / name
        return file.is_file() and not file.is_symlink() and _digest(file.read_bytes()) in self._written.get(name, [])

    def _check(self, names: Iterable[str]) -> None:
        for name in names:
            file = self.path / name
            if blocker := next((folder for folder in file.parents if folder.exists() and not folder.is_dir()), None):
                raise UserError(f"{blocker} is a file, where the report needs a folder. Choose another --out.")
            if (file.exists() or file.is_symlink()) and not self._is_ours(name):
                state = "has been edited" if name in self._written else "was not written by cod report"
                raise UserError(f"{file} {state}, and would be overwritten. Move it, or choose another --out.")

    def write(self, files: Mapping[str, bytes]) -> None:
        """Writes all of them or none, and removes the earlier report's others."""
        self._check(files)
        stale = [name for name in self._written if name not in files and self._is_ours(name)]
        digests = {name: [_digest(content)] for name, content in files.items()}
        self.path.mkdir(parents=True, exist_ok=True)
        # Both versions are listed meanwhile, so that an interrupted report can be written over.
        both = {name: self._written.get(name, []) + digests.get(name, []) for name in self._written | digests}
        write_json(self.path / _MANIFEST, both)
        for name, content in files.items():
            (self.path / name).parent.mkdir(exist_ok=True)
            with replacing(self.path / name, durable=False) as temporary:
                temporary.write_bytes(content)
        for name in stale:
            (self.path / name).unlink()
        write_json(self.path / _MANIFEST, digests)

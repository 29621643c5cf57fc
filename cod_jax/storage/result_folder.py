"""A folder whose files are written together, as a report's and an export's are, with a manifest of their digests."""

import contextlib
import hashlib
import re
import tempfile
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path

from cod_jax.storage.replacing import Ours, check_folder, check_replaceable, objection
from input_pipeline.errors import UserError
from input_pipeline.storage import read_json, write_json

_OUR_NAME = re.compile(r"([a-z]+/)?[a-z0-9_-]+\.[a-z]+")  # So that no manifest can point outside its folder.


class ResultFolder:
    """The `--out` of a command.

    Args:
        command: Names the manifest.
        adopted: Files that are known to be ours, though no manifest may list them.
    """

    def __init__(self, path: Path, command: str, overwrite: bool, adopted: Collection[str] = ()) -> None:
        self.path, self._overwrite, self._adopted = path, overwrite, adopted
        self._manifest = path / f".cod-{command}.json"
        self._written: dict[str, list[str]] = {}
        with contextlib.suppress(OSError, UserError, AttributeError):  # Without a manifest, nothing is ours.
            listed = read_json(self._manifest).items()
            self._written = {n: d if isinstance(d, list) else [d] for n, d in listed if _OUR_NAME.fullmatch(n)}

    def _objection(self, file: Path) -> str:
        name = file.relative_to(self.path).as_posix()
        if name in self._written:
            return objection(Ours(edited=_digest(file) not in self._written[name]), None)
        return objection(Ours() if name in self._adopted else None, None)

    def check(self, names: Iterable[str]) -> None:
        """Refuses if any of these files could not be written."""
        for file in (self.path / name for name in names):
            check_folder(file.parent, "--out")
            check_replaceable(file, self._objection, "--out", self._overwrite)

    def write(self, files: Mapping[str, bytes]) -> None:
        """Writes all of them or none."""
        with self.staged() as stage:
            for name, content in files.items():
                (stage / name).parent.mkdir(exist_ok=True)
                (stage / name).write_bytes(content)

    @contextlib.contextmanager
    def staged(self, outdated: Collection[str] = ()) -> Iterator[Path]:
        """A folder to write in. On success its files move here; on failure this one is as it was, or absent.

        Our earlier files go, unless they were edited. So do those named in `outdated`, which may not stay in any case.
        """
        created = [folder for folder in (self.path, *self.path.parents) if not folder.exists()]
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            with tempfile.TemporaryDirectory(prefix=".", dir=self.path) as name:  # On one disk, moving is instant.
                yield (stage := Path(name))
                self._move(stage, outdated)
        except BaseException:
            with contextlib.suppress(OSError):
                for folder in created:
                    folder.rmdir()
            raise

    def _move(self, stage: Path, outdated: Collection[str]) -> None:
        files = sorted(file for file in stage.rglob("*") if file.is_file())
        digests = {file.relative_to(stage).as_posix(): [_digest(file)] for file in files}
        self.check([*digests, *outdated])  # The work may have taken long enough for the folder to change.
        earlier = [name for name in self._written if (self.path / name).is_file() and name not in digests]
        stale = [name for name in earlier if not self._objection(self.path / name)]
        # Both versions are listed meanwhile, so that an interrupted move can be written over.
        adopted = {name: [_digest(self.path / name)] for name in self._adopted if (self.path / name).is_file()}
        known = adopted | self._written
        write_json(self._manifest, {name: known.get(name, []) + digests.get(name, []) for name in known | digests})
        for name in {*stale, *outdated} - digests.keys():
            (self.path / name).unlink(missing_ok=True)
        for name in digests:
            (self.path / name).parent.mkdir(exist_ok=True)
            (stage / name).replace(self.path / name)
        write_json(self._manifest, digests)


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()

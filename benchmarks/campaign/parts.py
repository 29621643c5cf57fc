"""Folders as small parts, which may travel one at a time. It needs only the standard library, as it brings the rest.

A part's name says which folder it is of, the digest of that folder's whole archive, and its place in it.
"""

import collections
import hashlib
import math
import re
import shutil
import sys
import tempfile
import zipfile
from importlib import metadata
from pathlib import Path

from input_pipeline.errors import UserError, log

PACKAGES, DATA = "packages", "data"
PART_BYTES = 48 * 2**20  # A part, the packages and a checkout together stay under 64 MiB.

_NAME = re.compile(rf"({PACKAGES}|{DATA})-([0-9a-f]{{16}})-\d+-of-(\d+)\.part")
_DIGEST_FILE = ".digest"


def _digest(archive: Path) -> str:
    with archive.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


def _names(bundle: str, digest: str, count: int) -> list[str]:
    return [f"{bundle}-{digest}-{number}-of-{count}.part" for number in range(1, count + 1)]


def split(folder: Path, out: Path, part_bytes: int = PART_BYTES) -> list[Path]:
    """Writes `folder`, which is called PACKAGES or DATA, to `out` as parts."""
    with tempfile.TemporaryDirectory() as scratch:
        archive = Path(shutil.make_archive(f"{scratch}/whole", "zip", folder))
        count = math.ceil(archive.stat().st_size / part_bytes)
        paths = [out / name for name in _names(folder.name, _digest(archive), count)]
        with archive.open("rb") as file:
            for path in paths:
                path.write_bytes(file.read(part_bytes))
    return paths


def receive(source: Path, workdir: Path) -> None:
    """Keeps the parts that are in `source`, and unpacks each folder into `workdir` once all its parts have come."""
    if not source.is_dir():
        raise UserError(f"--parts names {source}, which is not a folder.")
    arrived = collections.defaultdict(list)
    for path in sorted(source.iterdir()):
        if match := _NAME.fullmatch(path.name):
            arrived[match.groups()].append(path)
    kept = workdir / "parts"
    for (bundle, digest, count), paths in arrived.items():
        if (workdir / bundle).exists():
            if (workdir / bundle / _DIGEST_FILE).read_text() != digest:
                raise UserError(f"{workdir} holds the {bundle} of another pack. Choose a new --workdir.")
            continue
        kept.mkdir(parents=True, exist_ok=True)
        for path in paths:
            shutil.copyfile(path, kept / path.name)
        wanted = [kept / name for name in _names(bundle, digest, int(count))]
        if missing := [path.name for path in wanted if not path.exists()]:
            log.info("Still to come: %s.", ", ".join(missing))
        else:
            _join(wanted, digest, workdir / bundle)


def _join(paths: list[Path], digest: str, folder: Path) -> None:
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        archive, unpacked = Path(scratch, "whole.zip"), Path(scratch, "unpacked")
        with archive.open("wb") as file:
            for path in paths:
                file.write(path.read_bytes())
        if _digest(archive) != digest:
            raise UserError(f"A part of the {folder.name} was damaged or cut short. Send them again.")
        with zipfile.ZipFile(archive) as opened:
            opened.extractall(unpacked)
        (unpacked / _DIGEST_FILE).write_text(digest)
        unpacked.rename(folder)
    for path in paths:
        path.unlink()


def use_packages(workdir: Path) -> None:
    """In a bare checkout, the pack supplies the missing libraries, and the entry points by which models are found.

    They go last on the path, so the code that runs is the checkout's.
    """
    if not list(metadata.distributions(name="cod-jax")):
        if not (workdir / PACKAGES).exists():
            raise UserError(f"cod-jax is not installed here. Give --parts a folder with the pack's {PACKAGES} part.")
        sys.path.append(str(workdir / PACKAGES))

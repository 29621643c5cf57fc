"""TFDS datasets on disk: `DATA_DIR/NAME[/CONFIG]/VERSION/`, and ArrayRecord files within.

Datasets are found by looking in folders. Asking TFDS for one by name would also ask Google Cloud Storage.
"""

import contextlib
import importlib.util
import os
import re
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from input_pipeline.errors import UserError
from input_pipeline.specs import SEPARATOR, absolute
from input_pipeline.storage import read_json

INFO_FILE = "dataset_info.json"
# Written by `cod prepare`: for each split, the source's fingerprint and the keys in each shard.
MANIFEST_FILE = "cod_manifest.json"

_VERSION = re.compile(r"\d+\.\d+\.\d+")


def require_array_record() -> None:
    """Call this before importing a module that reads or writes TFDS datasets."""
    if importlib.util.find_spec("array_record") is None:
        raise UserError(
            "`cod prepare` and tfds: datasets need the array-record package, which is not made for Windows.\n"
            "Use the dataset's folders as they are, or `pip install array-record` on Linux, macOS or WSL."
        )


def read_manifest(version: Path) -> dict[str, Any]:
    manifest = read_json(file := version / MANIFEST_FILE)
    entries = manifest.values() if isinstance(manifest, dict) else [None]
    if not all(isinstance(entry, dict) and {"fingerprint", "keys"} <= entry.keys() for entry in entries):
        raise UserError(f"{file} is damaged. Prepare or copy the dataset again.", file)
    return manifest


def versions(folder: Path) -> list[Path]:
    """The finished versions of the dataset in `folder`, oldest first."""
    found = [info.parent for info in folder.glob(f"*/{INFO_FILE}") if _VERSION.fullmatch(info.parent.name)]
    return sorted(found, key=lambda version: [int(number) for number in version.name.split(".")])


def locate(name: str, data_dir: str | None) -> list[Path]:
    """The version folders that `tfds:NAME` means. NAME is `name[/config][:version]`, or a path at any level."""
    root = data_dir or os.environ.get("TFDS_DATA_DIR") or "~/tensorflow_datasets"
    if "://" in name or ("://" in root and not os.path.isabs(name)):
        raise UserError(f"Cannot read tfds:{name} from a URL. Mount or copy the data, and give its path.")
    base, _, version = name.rpartition(":")
    relative = f"{base}/{version}" if _VERSION.fullmatch(version) and base else name
    for folder, is_path in ((absolute(root) / relative, os.path.isabs(name)), (absolute(relative), True)):
        if (folder / INFO_FILE).is_file():
            return [folder]
        if found := versions(folder):
            return found[-1:]
        newest = [found[-1] for child in sorted(folder.glob("*/")) if (found := versions(child))]
        if len(newest) > 1 and not is_path:
            choices = ", ".join(f"tfds:{name}/{path.parent.name}" for path in newest)
            raise UserError(f"tfds:{name} has several configs. Choose one of {choices}.")
        if newest:
            return newest
    raise UserError(
        f"No TFDS dataset {name} in {absolute(root)} or at that path, and nothing is downloaded.\n"
        f"Build it with `cod prepare` or `tfds build`, or say where it is: tfds:NAME{SEPARATOR}data_dir=DIR.",
        absolute(root),
    )


def write_records(path: Path, records: Iterable[bytes]) -> None:
    """Writes one ArrayRecord file. Groups of one record let a shuffled reader fetch only what it needs."""
    from array_record.python.array_record_module import ArrayRecordWriter

    writer = ArrayRecordWriter(os.fspath(path), "group_size:1,uncompressed")  # The images are compressed already.
    try:
        for record in records:
            writer.write(record)
    finally:
        writer.close()


@contextlib.contextmanager
def staged(target: Path) -> Iterator[Path]:
    """Yields an empty folder that becomes `target` only if the block finishes, so no reader sees half of it."""
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".incomplete-", dir=target.parent) as scratch:
        folder = Path(scratch, target.name)  # The scratch folder itself is private; this one follows the umask.
        folder.mkdir()
        yield folder
        folder.rename(target)

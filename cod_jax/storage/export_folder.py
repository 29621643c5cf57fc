"""Where an export may go. It takes a new folder or an earlier export's place, whole or not at all."""

import contextlib
import hashlib
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from cod_jax.inference.graphs import GRAPH_FORMATS
from cod_jax.inference.loading import EXPORT_RECORD, EXPORT_WEIGHTS
from cod_jax.storage.run_folder import RunFolder
from input_pipeline.errors import UserError
from input_pipeline.folders import is_junk
from input_pipeline.storage import read_json, write_json

# The digests of the graphs that we wrote. A model.onnx may as well be the user's own, such as a quantised one.
_MANIFEST = ".cod-export.json"
_GRAPHS = [graph.file for graph in GRAPH_FORMATS.values()]


def check_destination(out: Path) -> None:
    if blocker := next((path for path in (out, *out.parents) if path.exists() and not path.is_dir()), None):
        raise UserError(f"{blocker} is a file, where the export needs a folder. Choose another --out.")
    if RunFolder(out).record_file.exists():
        raise UserError(f"{out} is a run folder. Choose another --out, such as {out / 'export'}.")
    is_export = {"format_version", "cod_jax"} <= _read_object(out / EXPORT_RECORD).keys()
    if not is_export and any(not is_junk(path.name) for path in out.glob("*")):
        raise UserError(f"{out} holds other files, and is no export. Choose a new folder as --out.")
    written = _read_object(out / _MANIFEST)
    for name, digest in _digests(out).items():
        if written.get(name) != digest:
            raise UserError(f"{out / name} is not as cod export wrote it. Move it, or choose another --out.")


@contextlib.contextmanager
def staged(out: Path) -> Iterator[Path]:
    """A folder to write in. Its files move to `out` on success; on failure `out` is as it was, or absent."""
    created = [folder for folder in (out, *out.parents) if not folder.exists()]
    out.mkdir(parents=True, exist_ok=True)
    try:
        with tempfile.TemporaryDirectory(prefix=".", dir=out) as name:  # On the same disk, so moving is instant.
            yield (stage := Path(name))
            _move(stage, out)
    except BaseException:
        with contextlib.suppress(OSError):
            for folder in created:
                folder.rmdir()
        raise


def _move(stage: Path, out: Path) -> None:
    digests = _digests(stage)
    check_destination(out)  # Converting takes long enough for the folder to have changed.
    for name in (*_GRAPHS, _MANIFEST):  # An earlier graph would be another model's.
        (out / name).unlink(missing_ok=True)
    if digests:
        write_json(out / _MANIFEST, digests)
    for name in (EXPORT_RECORD, EXPORT_WEIGHTS, *digests):
        (stage / name).replace(out / name)


def _digests(folder: Path) -> dict[str, str]:
    digests = {}
    for name in _GRAPHS:
        with contextlib.suppress(FileNotFoundError), (folder / name).open("rb") as file:
            digests[name] = hashlib.file_digest(file, "sha256").hexdigest()
    return digests


def _read_object(file: Path) -> dict[str, Any]:
    with contextlib.suppress(OSError, UserError):
        if isinstance(content := read_json(file), dict):
            return content
    return {}

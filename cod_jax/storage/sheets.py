"""Score sheets as files: their envelope, their names in a folder, and which may be replaced.

What the scores mean is the business of `cod_jax.metrics`. docs/formats.md describes the format.
"""

from __future__ import annotations

import dataclasses
import itertools
import json
import math
import os
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol
from urllib.parse import quote

from cod_jax.storage.replacing import Origin, Ours, check_folder, check_replaceable, objection
from input_pipeline.errors import UserError
from input_pipeline.names import unique_names
from input_pipeline.parallel import thread_map
from input_pipeline.paths import writable_path
from input_pipeline.storage import cache_key, replacing

if TYPE_CHECKING:
    from input_pipeline.dataset_types import Dataset

FORMAT = "cod-jax scores"
VERSION = 1  # Fields and metrics may be added within a version: a reader ignores those that it does not know.

BY_TRAINING = "by_training"
_NEEDED = {"dataset", "sources", "summary", "rows", "empty_rows"}
_ROUNDING = 2e-3  # How far one model's mean scores move from one device or release to another.

Content = dict[str, Any]


class Sheet(Protocol):
    def content(self) -> Content: ...


def dataset_identity(dataset: Dataset) -> str:
    """A digest of the photos and masks, whatever their names, order and place."""
    return cache_key(sorted(thread_map(dataset.pair_id, range(len(dataset)))))


def damaged(path: str | os.PathLike[str]) -> UserError:
    return UserError(f"{path} is not a file of scores, or is damaged. `cod score --save` writes one.", path)


def read_sheet(path: str | os.PathLike[str]) -> Content:
    try:
        content = json.loads(Path(path).read_bytes())
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror or error}.", path) from error
    except ValueError as error:
        raise damaged(path) from error
    if not isinstance(content, dict) or content.get("format") != FORMAT or "version" not in content:
        raise damaged(path)
    if content["version"] != VERSION:
        raise UserError(
            f"{path} has format version {content['version']}, and this cod-jax reads version {VERSION}. "
            "Upgrade cod-jax, or score the predictions again.",
            path,
        )
    return content


def origin_of(content: Content) -> Origin | None:
    origin = content.get("origin")
    return Origin(*(str(origin[field.name]) for field in dataclasses.fields(Origin))) if origin else None


def check_sheet_file(path: Path, origin: Origin | None = None, overwrite: bool = False) -> None:
    """Refuses before the work is done, as far as that can be decided without its result."""
    check_folder(path.parent, "--save")
    check_replaceable(path, lambda path: _objection(path, origin), "--save", overwrite)


def write_sheet(path: str | os.PathLike[str], content: Content, overwrite: bool = False) -> None:
    """A reader sees the old file or the new one, never a part."""
    file = writable_path(path, "--save")
    check_replaceable(file, lambda file: _objection(file, origin_of(content), content), "--save", overwrite)
    content = {"format": FORMAT, "version": VERSION, **content}
    text = json.dumps(content | {"checksum": cache_key(content)}, allow_nan=False)
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        with replacing(file) as temporary:
            temporary.write_text(text + "\n", encoding="utf-8")
    except OSError as error:
        raise UserError(f"Cannot write {file}: {error.strerror or error}. Choose another place.", file) from error


def check_sheet_folder(folder: Path, dataset: str, origin: Origin, overwrite: bool = False) -> None:
    """`check_sheet_file` for the file that `save_sheets` would choose."""
    check_sheet_file(_place(folder, dataset, origin), origin, overwrite)


def save_sheets(sheets: Iterable[Sheet], folder: Path, overwrite: bool = False) -> list[Path]:
    """Each under its dataset's name. Another dataset of that name keeps its file, and this one's is numbered."""
    files = []
    for content in (sheet.content() for sheet in sheets):
        files.append(_place(folder, content["dataset"], origin_of(content), content))
        write_sheet(files[-1], content, overwrite)
    return files


def save_run_sheets(sheets: Iterable[Sheet], folder: Path) -> None:
    """A run's final scores. Nothing may cost the run its result, so a file that must stay is stepped around."""
    for sheet in sheets:
        content: Content = {**sheet.content(), BY_TRAINING: True}
        files = _candidates(folder, content["dataset"])
        free = (file for file in files if not os.path.lexists(file) or _may_replace(file, content))
        write_sheet(next(free), content)


def remove_run_sheets(folder: Path, datasets: Collection[str]) -> None:
    """Removes the scores that training left, unless edited. They are of a checkpoint that is about to be outdone.

    Older files do not say who wrote them: there, these are the sheets that testing on `datasets` would write again.
    """
    for file in folder.glob("*.json"):
        found, content = _inspect(file)
        if found and not found.edited:
            is_plain = {"checkpoint": "best", "flip": "false"}.items() <= content["sources"].items()
            if content.get(BY_TRAINING) or (not found.origin and is_plain and content["dataset"] in datasets):
                file.unlink()


def _candidates(folder: Path, dataset: str) -> Iterator[Path]:
    taken: list[str] = []
    while True:
        taken += unique_names([[quote(dataset, safe=" ")]], taken=taken)
        yield folder / f"{taken[-1]}.json"


def _place(folder: Path, dataset: str, origin: Origin | None, new: Content | None = None) -> Path:
    def is_another_datasets(file: Path) -> bool:
        found, old = _inspect(file)
        if found and found.origin and origin:
            return found.origin.input != origin.input
        return bool(found and new and _images(old) != _images(new))

    return next(itertools.filterfalse(is_another_datasets, _candidates(folder, dataset)))


def _may_replace(file: Path, content: Content) -> bool:
    return not file.is_symlink() and not _objection(file, origin_of(content), content)


def _objection(file: Path, origin: Origin | None, new: Content | None = None) -> str:
    found, old = _inspect(file)
    return objection(found, origin, lambda: new is None or _agree(old, new)) if found else "is not a file of scores"


def _inspect(file: Path) -> tuple[Ours | None, Content]:
    try:
        content = read_sheet(file)
        checksum = content.pop("checksum", None)
        if _NEEDED - content.keys():
            return None, {}
        return Ours(origin_of(content), edited=checksum not in (None, cache_key(content))), content
    except (KeyError, TypeError, ValueError):
        return None, {}


def _images(content: Content) -> list[tuple[str, float]]:
    return sorted((row["key"], row.get("object_area", 0)) for row in content["rows"] + content["empty_rows"])


def _agree(old: Content, new: Content) -> bool:
    """Whether two sheets score the same images alike. A model's masks vary by rounding; saved maps do not."""
    tolerance = _ROUNDING if "model" in new["sources"] else 1e-9
    settings = ("checkpoint", "flip", "step")
    pairs = [(value, new["summary"].get(name, value)) for name, value in old["summary"].items()]
    return (
        _images(old) == _images(new)
        and all(old["sources"].get(name) == new["sources"].get(name) for name in settings)
        and all(a == b or (None not in (a, b) and math.isclose(a, b, abs_tol=tolerance)) for a, b in pairs)
    )

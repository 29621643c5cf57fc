"""Findings as a CSV table, and in COCO's format. Both are written row by row, so they may be of any length."""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from cod_jax.inference.findings import Finding, as_text
from cod_jax.inference.outputs import still_name
from input_pipeline.coco_files import write_coco_file
from input_pipeline.folders import is_image_name, is_video_name

COLUMNS = ("file", "frame", "time", "presence", "object", "confidence", "x", "y", "width", "height", "area")
LABEL = "object"

_MAY_START_A_FORMULA = "=+-@'\"＝＋－＠"  # noqa: RUF001


def write_csv(path: Path, findings: Iterable[Finding], is_ascii: bool) -> None:
    """Names that are not all ASCII need a byte order mark, or Excel reads them in a local code page."""
    with path.open("w", encoding="utf-8" if is_ascii else "utf-8-sig", newline="") as file:
        file.write(",".join(COLUMNS) + "\r\n")
        for one in findings:
            objects: list[tuple[Any, ...]] = [(number, *find[:6]) for number, find in enumerate(one.objects, 1)]
            for row in objects or [(None,) * 7]:
                cells = (_text_cell(one.file), one.frame, one.time, one.presence, *row)
                file.write(",".join("" if cell is None else str(cell) for cell in cells) + "\r\n")


def _text_cell(name: str) -> str:
    """A name that could pass for a formula or a number gets "./" before it, so it is text and still the file's path.

    It is always quoted, as some spreadsheets split at semicolons.
    """
    starts_plainly = not (name[0].isspace() or name[0] in _MAY_START_A_FORMULA)
    text = as_text(name if starts_plainly and (is_image_name(name) or is_video_name(name)) else f"./{name}")
    return '"' + text.replace('"', '""') + '"'


def write_coco(path: Path, findings: Iterable[Finding], photos: Path, stills: str) -> None:
    """Shapes are polygons, since Label Studio reads no run-length masks.

    Args:
        findings: Read twice.
        photos: The folder that the findings' names start from.
        stills: The name of the folder beside `path` that holds the frames.
    """

    def images() -> Iterator[dict[str, Any]]:
        for number, one in enumerate(findings, 1):
            name = as_text(one.file)
            image = {"id": number, "file_name": name, "width": one.width, "height": one.height}
            if one.frame is not None:
                image["file_name"] = f"{as_text(stills)}/{still_name(one.file, one.frame)}"
                image |= {"clip": name, "frame": one.frame, "time": one.time}
            elif one.time:
                image["date_captured"] = one.time
            yield image | {"presence": one.presence}

    def annotations() -> Iterator[dict[str, Any]]:
        finds = ((image, find) for image, one in enumerate(findings, 1) for find in one.objects)
        for number, (image, find) in enumerate(finds, 1):
            links = {"id": number, "image_id": image, "category_id": 1, "iscrowd": 0}
            score = {} if find.confidence is None else {"score": find.confidence}
            box = [find.x, find.y, find.width, find.height]
            yield links | score | {"bbox": box, "area": find.area, "segmentation": find.segmentation}

    def parts() -> Iterator[str]:
        yield '{"licenses": [], "categories": ' + json.dumps([{"id": 1, "name": LABEL, "supercategory": ""}])
        for key, entries in (("images", images()), ("annotations", annotations())):
            yield f',\n"{key}": ['
            for index, entry in enumerate(entries):
                yield ("," if index else "") + "\n" + json.dumps(entry)
            yield "\n]"

    write_coco_file(path, parts(), photos)

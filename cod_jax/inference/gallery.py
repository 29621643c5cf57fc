"""One HTML file of the finds, most confident first, that needs no network.

The page draws a hundred cards at a time, and its thumbnails follow its script as plain text. So it shows the first
cards while the rest is still loading, and the browser decodes only the pictures in view.
"""

import base64
import hashlib
import os
import urllib.parse
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from cod_jax.inference.findings import Finding
from cod_jax.inference.thumbnails import LEAST_PRESENCE, sizes_of
from cod_jax.metrics.table import printable

LARGE_THUMBNAILS, THUMBNAILS = 1_000, 25_000
"""How many of the most confident cards get a large picture, and how many get any. These bound the file's size."""

_BLOCK = 100  # Thumbnails in one element of the page.
_TEMPLATES = Path(__file__).with_name("templates")


class _Card(NamedTuple):
    """As gallery.js reads it. `file` is a place in the page's list of files."""

    confidence: float | None
    file: int
    objects: int
    frame: int | None
    time: str | float | None


def write_gallery(path: Path, findings: Iterable[Finding], threshold: float = 0.5) -> None:
    """Writes the page, with its slider at `threshold`. `findings` is walked through twice.

    A card stands for a photo or frame. Its confidence is that of its best object. A near miss, which has none, has its
    presence instead. Those come last, and show only when the slider is lowered.
    """
    import jinja2

    files: dict[tuple[str, Path], int] = {}
    ranked, total = [], 0
    for total, one in enumerate(findings, 1):
        if one.objects or (one.presence or 0) >= LEAST_PRESENCE:
            confidence = one.objects[0].confidence if one.objects else one.presence
            file = files.setdefault((one.file, one.path), len(files))
            card = _Card(confidence and round(confidence, 4), file, len(one.objects), one.frame, one.time)
            ranked.append((not one.objects, -(confidence or 0), -sum(find.area for find in one.objects), total, card))
    ranked.sort()

    rank_of = {place: rank for rank, (*_, place, _) in enumerate(ranked[:THUMBNAILS])}
    pictures = [b""] * len(rank_of)
    for place, one in enumerate(findings, 1):
        if (rank := rank_of.get(place)) is not None:
            pictures[rank] = sizes_of(one.thumbnail)[rank >= LARGE_THUMBNAILS]

    cards = [card for *_, card in ranked]
    script = (_TEMPLATES / "gallery.js").read_text(encoding="utf-8")
    environment = jinja2.Environment(loader=jinja2.FileSystemLoader(_TEMPLATES), autoescape=True, trim_blocks=True)
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    page = environment.get_template("gallery.html").stream(
        total=total,
        with_objects=sum(card.objects > 0 for card in cards),
        has_frames=any(card.frame is not None for card in cards),
        is_calibrated=all(card.confidence is not None for card in cards),
        threshold=int(100 * threshold + 1e-6),
        data={"cards": cards, "files": [(printable(name), _link(file, path)) for name, file in files], "block": _BLOCK},
        blocks=(_as_lines(pictures[start : start + _BLOCK]) for start in range(0, len(pictures), _BLOCK)),
        script=script,
        script_digest=_as_lines([hashlib.sha256(script.encode()).digest()]),
    )
    with path.open("wb") as output:
        page.dump(output, "utf-8")


def _as_lines(contents: list[bytes]) -> str:
    return b"\n".join(map(base64.b64encode, contents)).decode()


def _link(file: Path, page: Path) -> str:
    """Relative, so that it works wherever the page and the photos are moved together."""
    if Path(os.path.abspath(file)).drive != Path(os.path.abspath(page)).drive:
        return file.absolute().as_uri()
    return urllib.parse.quote(os.fsencode(os.path.relpath(file, page.parent).replace(os.sep, "/")))

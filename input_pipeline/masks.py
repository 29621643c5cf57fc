"""What a dataset's masks mean: which values are the object. It is decided once, and each mask is then read by it.

A few masks settle what one mask alone cannot, such as whether white is the background. No reading lists the object's
values, so a rare class is not lost for being absent from those few; and any mask that does not fit is refused.
"""

import dataclasses
import functools
import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from input_pipeline.arrays import is_array
from input_pipeline.drawings import (
    FAINT,
    HALF,
    Drawing,
    Value,
    distance,
    distances,
    read_drawing,
    rgb,
)
from input_pipeline.errors import UserError, log
from input_pipeline.foreground import Foreground, ask, value_text, values_text
from input_pipeline.images import note_frames
from input_pipeline.mask_traits import Traits, are_graded, traits_of, void_in

SAMPLE = 12  # How many masks that show something decide.

_MOST_BLACK = 64  # So many black masks say that black is the background, whatever follows.
_VOID = "{} may mark pixels to ignore, and not an object"


@dataclasses.dataclass(frozen=True)
class Meaning:
    """How to read a dataset's masks. The default is the benchmarks': an object on black."""

    foreground: Foreground | None = None
    background: Value = 0
    dark_objects: bool = False  # Whether a value that is not bright can be an object, even in a mask with no black.
    graded: bool = False  # Whether grey is the share of annotators who chose a pixel, as in PASCAL-S.

    def __str__(self) -> str:
        if self.foreground:
            return f"the object is foreground={self.foreground.text}"
        if self.dark_objects or self.background != 0:
            return f"every value but the background, {value_text(self.background)}, is the object"
        return f"{'graded levels' if self.graded else 'two levels'}; grey above {HALF} is the object"

    @property
    def identity(self) -> str:
        """Equal for two meanings that read every mask alike."""
        return repr((self.foreground and self.foreground.text, self.background, self.dark_objects, self.graded))

    def read(self, source: Any) -> np.ndarray:
        """A mask as bool (H, W)."""
        if isinstance(source, np.ndarray) and source.dtype == bool and source.ndim == 2 and not self.foreground:
            return source
        drawing = read_drawing(source)
        note_frames(source, drawing.frames)
        return self.select(drawing)

    def select(self, drawing: Drawing) -> np.ndarray:
        if self.foreground:
            return self.foreground.select(drawing)
        if self.graded:
            return drawing.grey() > HALF
        slack = 0 if drawing.crisp else FAINT
        bases = (value for base in (self.background, 0) for value in drawing.drawn if distance(value, base) <= slack)
        base = next(bases, None)
        objects = [value for value in drawing.drawn if value != base]
        dark = [value for value in objects if drawing.brightness(value) <= HALF]
        if base is None and self.background == 0 and (not self.dark_objects or _is_dark_colour_map(drawing, dark)):
            if len(dark) > 1 or min(map(rgb, objects)) < (0, 0, 0):
                raise ask(drawing.name, "it has no background of 0", drawing.drawn, _but_commonest(drawing.drawn))
            return drawing.grey() > (0 if objects == [1] else HALF)
        if (void := void_in(drawing)) is not None:
            raise ask(drawing.name, _VOID.format(void), drawing.drawn, sorted(set(objects) - {void}, key=rgb))
        if base is None or not objects:
            return np.full(drawing.pixels.shape[:2], base is None)
        if drawing.crisp:
            return drawing.pixels != base if drawing.pixels.ndim == 2 else distances(drawing.pixels, base) > 0
        if base == 0 and not dark and all(isinstance(value, int) for value in objects):
            return drawing.grey() > HALF
        strength = distances(drawing.pixels, base)  # A soft edge is cut half-way up to the faintest class.
        return strength > (strength.max() if len(objects) == 1 else min(distance(v, base) for v in objects)) // 2


def folder_meaning(masks: Sequence[Any], where: object, foreground: str | None = None) -> Meaning:
    """`decide`, for a list of masks."""
    return decide((functools.partial(masks.__getitem__, index) for index in spread(len(masks))), where, foreground)


def spread(count: int) -> Iterator[int]:
    """Every index, in an order whose first few cover the whole range."""
    step = next(step for step in itertools.count(max(1, round(0.382 * count))) if math.gcd(step, count) == 1)
    return (index * step % count for index in range(count))


def decide(masks: Iterable[Callable[[], Any]], where: object, foreground: str | None = None) -> Meaning:
    """The meaning of a set of masks, or a refusal that lists their values and names the option that settles it.

    Args:
        masks: For each mask, a function that fetches it. Only as many are called as are needed, so give them in
            `spread` order. Unreadable ones are passed over, to be named when they are read.
        where: What messages call the set.
        foreground: The option's text, if the user gave it.
    """
    if foreground:
        return _chosen(Foreground.parse(foreground), masks, where)
    sample: list[Traits] = []
    shown = black = 0
    for source, drawing in _drawings(masks):
        sample.append(mask := traits_of(drawing, is_array(source), "bool" in str(getattr(source, "dtype", ""))))
        shown, black = shown + (len(mask.shares) > 1), black + (list(mask.shares) == [0])
        if shown == SAMPLE or black == _MOST_BLACK:
            break
    return _judged(sample, where)


def _judged(sample: list[Traits], where: object) -> Meaning:
    shown = [mask for mask in sample if len(mask.shares) > 1]
    shares = _mean([mask.shares for mask in sample])
    files = [mask for mask in sample if not mask.in_memory]
    if 2 * sum(mask.continuous for mask in files) > len(shown):
        raise ask(where, "they have continuous tones, as photos do", shares, f"{HALF + 1}-255")
    if not shown and any(mask.noise for mask in files):
        raise ask(where, "they hold only faint noise, as labels do once saved as JPEG", shares, "1-255")
    if not shown:
        return Meaning()

    # A true mask may fill its frame, so the fewer there are, the more clearly they must agree.
    voters = [mask for mask in sample if len(mask.shares) > 1 or 0 in mask.shares]
    frame, clear = _mean([mask.frame for mask in voters]), 0.5 + 0.4 / math.sqrt(len(voters))
    around = max(frame, key=frame.__getitem__)
    within = sorted(set(shares) - {around}, key=rgb)
    background: Value = 0
    if 0 in shares:
        judged = len(shown) > 3 or not all(mask.in_memory for mask in shown)  # A loop may score one array at a time.
        if judged and 1 - frame.get(0, 0) > clear:
            raise ask(where, "black does not seem to be the background", shares, within)
    elif all(mask.dark == {around} for mask in shown):
        return Meaning()  # Bright on dark, though not on black.
    elif frame[around] > clear and (around == 255 or isinstance(around, tuple)):
        background = around
    else:
        raise ask(where, "there is no background of 0", shares, within)

    layered = [mask for mask in shown if len(mask.shares) > 2]
    doubts = [(mask.void, _VOID) for mask in shown if mask.void is not None]
    outlines = [mask.outline for mask in layered if mask.outline is not None]
    slack = 1 if all(mask.crisp for mask in layered) else FAINT  # With noise, one value differs from mask to mask.
    for value in dict.fromkeys(outlines):
        count = sum(distance(value, other) < slack for other in outlines)
        if 2 * count > len(layered) and 2 * count > len(shown) / 2:
            doubts.append((value, "{} outlines the rest, and may be an uncertain border"))
    for value, problem in doubts:
        rest = [one for one in within if one != background and distance(one, value) >= slack]
        raise ask(where, problem.format(value_text(value)), shares, rest)
    if are_graded(shown):
        log.warning(
            "The masks in %s are graded: %s. Taking grey above %d, as the benchmarks do; ::foreground=1-255 takes all.",
            *(where, values_text(shares), HALF),
        )
        return Meaning(graded=True)
    return Meaning(None, background, any(mask.dark - {background} for mask in shown if background in mask.shares))


def _chosen(foreground: Foreground, masks: Iterable[Callable[[], Any]], where: object) -> Meaning:
    """Checks that the values occur somewhere."""
    found: Counter[Value] = Counter()
    for _, drawing in _drawings(masks):
        if foreground.select(drawing).any():
            return Meaning(foreground)
        found.update(drawing.drawn)
    if len(found) > 1:
        raise ask(where, f"no mask has foreground={foreground.text}", found, _but_commonest(found))
    return Meaning(foreground)


def _drawings(masks: Iterable[Callable[[], Any]]) -> Iterator[tuple[Any, Drawing]]:
    for fetch in masks:
        try:
            source = fetch()
            drawing = read_drawing(source)
        except UserError:
            continue
        yield source, drawing


def _is_dark_colour_map(drawing: Drawing, dark: list[Value]) -> bool:
    """Whether it is one bright colour on a dark one, as Matplotlib saves a mask."""
    return len(drawing.drawn) == 2 and len(dark) == 1 and isinstance(dark[0], tuple) and max(dark[0]) <= HALF


def _but_commonest(counts: Mapping[Value, int]) -> list[Value]:
    return sorted(set(counts) - {max(counts, key=counts.__getitem__)}, key=rgb)


def _mean(shares: list[dict[Value, float]]) -> dict[Value, float]:
    total: dict[Value, float] = {}
    for one in shares:
        for value, share in one.items():
            total[value] = total.get(value, 0) + share / len(shares)
    return total

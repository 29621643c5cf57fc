"""The `::foreground=` option, which says outright what the object is, and the refusal that asks for it."""

import dataclasses
import os
import re
from collections.abc import Mapping

import numpy as np

from input_pipeline.drawings import FAINT, Drawing, Value, distance, rgb
from input_pipeline.errors import UserError
from input_pipeline.mask_traits import with_soft_outline

_LISTED = 8


class AmbiguousMasks(UserError):
    """Masks that can be read in more than one way."""


@dataclasses.dataclass(frozen=True)
class Foreground:
    """Values joined by `+`: labels or grey levels (`1+3`), ranges of them (`1-20`), and colours (`#fa3253`)."""

    text: str
    values: tuple[Value, ...]
    ranges: tuple[tuple[int, int], ...]

    @classmethod
    def parse(cls, text: str) -> "Foreground":
        values: list[Value] = []
        ranges = []
        for term in text.split("+"):
            if term.isdecimal():
                values.append(int(term))
            elif re.fullmatch(r"#[0-9a-fA-F]{6}", term):
                red, green, blue = bytes.fromhex(term[1:])
                values.append((red, green, blue))
            elif (ends := re.fullmatch(r"(\d+)-(\d+)", term)) and int(ends[1]) <= int(ends[2]):
                ranges.append((int(ends[1]), int(ends[2])))
            else:
                raise UserError(
                    f"Cannot use foreground={text}. Give the object's labels or colours, "
                    "as in foreground=1+3, foreground=1-20 or foreground=#fa3253."
                )
        return cls(text, tuple(values), tuple(ranges))

    def select(self, drawing: Drawing) -> np.ndarray:
        """The pixels that have one of the values. In a soft mask, a pixel has the drawn value that it is nearest to."""
        numbers, colours = drawing.pixels, drawing.pixels
        if drawing.paletted:
            numbers, colours = np.asarray(drawing.paletted), np.asarray(drawing.paletted.convert("RGBA"))[..., :3]
        elif numbers.ndim == 3 and self.ranges:
            numbers = drawing.grey()
        chosen = np.zeros(numbers.shape[:2], bool)
        for low, high in self.ranges:
            chosen |= (numbers >= low) & (numbers <= high)
        soft = not drawing.crisp and not drawing.paletted
        shades = [value for value in self.values if soft and not 0 < distance(value, 0) < FAINT]  # Labels are exact.
        for value in set(self.values) - set(shades):
            chosen |= _equal(colours if isinstance(value, tuple) or not drawing.paletted else numbers, value)
        if not shades:
            return chosen
        drawn = list(with_soft_outline(drawing)[0].drawn)
        wanted = [any(distance(value, one) < FAINT for one in shades) for value in drawn]
        return chosen | np.array(wanted)[drawing.nearest(drawn)]


def ask(where: object, problem: str, shares: Mapping[Value, float], guess: list[Value] | str) -> AmbiguousMasks:
    """The refusal, with the values found and an example of the option. `guess` is the likeliest object."""
    coloured = any(isinstance(value, tuple) for value in shares)
    if not isinstance(guess, str):
        numbers = [value for value in guess if isinstance(value, int)]
        many = len(numbers) > 3 and not coloured
        guess = f"{min(numbers)}-{max(numbers)}" if many else "+".join(value_text(v, coloured) for v in guess[:_LISTED])
    return AmbiguousMasks(
        f"Cannot tell what the object is in {where}: {problem}. Values found: {values_text(shares)}.\n"
        f"Name the object's values after the dataset or the mask folder, as in ::foreground={guess or 1}.",
        *[str(where)] * os.path.isabs(str(where)),
    )


def values_text(shares: Mapping[Value, float]) -> str:
    """The commonest values, each with its share of the pixels."""
    coloured, total = any(isinstance(value, tuple) for value in shares), sum(shares.values())
    commonest = sorted(sorted(shares, key=shares.__getitem__, reverse=True)[:_LISTED], key=rgb)
    text = ", ".join(f"{value_text(value, coloured)} ({shares[value] / total:.1%})" for value in commonest)
    return text if len(shares) <= _LISTED else f"{text} and {len(shares) - _LISTED:,} more"


def value_text(value: Value, coloured: bool = False) -> str:
    """As the option takes it. Among colours, a grey is written as one too."""
    return "#{:02x}{:02x}{:02x}".format(*rgb(value)) if coloured or isinstance(value, tuple) else str(value)


def _equal(pixels: np.ndarray, value: Value) -> np.ndarray:
    if pixels.ndim == 3:
        return (pixels == rgb(value)).all(axis=-1)
    red, green, blue = rgb(value)
    return (pixels == red) & (red == green == blue)

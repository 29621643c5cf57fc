"""The syntax of DATASET strings: commas between datasets, and `::` between the parts of one."""

import os
from collections.abc import Sequence
from pathlib import Path

from input_pipeline.errors import UserError

SEPARATOR = "::"
FOREGROUND = f"{SEPARATOR}foreground="
TFDS_PREFIX = "tfds:"


def absolute(path: str) -> Path:
    """Expands `~`, which a shell leaves alone after `=` or a comma. Links keep the names the user gave them."""
    return Path(os.path.abspath(os.path.expanduser(path)))


def split_specs(text: str) -> list[str]:
    """Splits at commas, other than those inside a path that exists."""
    pieces, specs = text.split(","), []
    while pieces:
        count = next((n for n in range(len(pieces), 1, -1) if _commas_are_in_paths(",".join(pieces[:n]))), 1)
        spec, pieces = ",".join(pieces[:count]), pieces[count:]
        if spec.strip():
            specs.append(spec if os.path.exists(spec) else spec.strip())
    return specs


def split_foreground(text: str) -> tuple[str, str | None]:
    """Splits `PATH::foreground=VALUES`. The values are None without that option."""
    path, option, values = text.rpartition(FOREGROUND)
    if not option or os.path.exists(text):
        return text, None
    if not values:
        raise UserError(f"{text} lacks a value. Write, for example, {FOREGROUND}1+3.")
    return path, values


def split_options(spec: str, allowed: Sequence[str]) -> tuple[str, dict[str, str]]:
    """Splits `HEAD::name=value::name=value`."""
    head, *parts = spec.split(SEPARATOR)
    options = {}
    for part in parts:
        name, _, value = part.partition("=")
        if name not in allowed or not value:
            raise UserError(f"Cannot use {part!r} in {spec}. Options are {', '.join(f'{n}=...' for n in allowed)}.")
        options[name] = value
    return head, options


def _commas_are_in_paths(spec: str) -> bool:
    parts = (part.removeprefix("data_dir=") for part in spec.strip().removeprefix(TFDS_PREFIX).split(SEPARATOR))
    return all(os.path.exists(absolute(part)) for part in parts if "," in part)

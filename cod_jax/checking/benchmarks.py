"""The standard benchmarks' sizes. A score on an incomplete copy cannot be set beside published ones."""

import re
from collections.abc import Sequence
from pathlib import Path

from input_pipeline.roles import role_of

TRAINING_SET = "the standard training set (CAMO and COD10K)"
OFFICIAL_COUNTS = {
    "CAMO": {"test": 250, "train": 1000},
    "COD10K": {"test": 2026, "train": 3040},
    "CHAMELEON": {"test": 76},
    "NC4K": {"test": 4121},
    TRAINING_SET: {"train": 4040},
}

_KEY_PREFIXES = {"camourflage_": "CAMO", "cod10k-": "COD10K"}  # CAMO's own spelling.


def count_note(name: str, keys: Sequence[str], count: int, folder: Path | None) -> str | None:
    """Says so if a dataset looks like a benchmark, by its name or its files' names, but has another size.

    Args:
        name: The dataset's name.
        keys: Its examples' keys.
        count: How many it has, without the photos that raw COD10K marks as holding no camouflaged object.
        folder: Its image folder, whose nearest parents may say whether it is for training or testing.
    """
    words = re.findall(r"[A-Z0-9]+", name.upper())
    benchmark = next((word for word in words if word in OFFICIAL_COUNTS), None) or _from_keys(keys)
    if benchmark is None:
        return None
    official = OFFICIAL_COUNTS[benchmark]
    hints = [*words, *(reversed(folder.parts[-3:]) if folder else ())]
    role = next(filter(None, map(role_of, hints)), None)
    if benchmark == TRAINING_SET and role != "train" and count < official["train"] // 4:
        return None  # A handful of photos from both sources is a sample, and not a damaged copy.
    expected = {role: official[role]} if role in official else official
    if count in expected.values():
        return None
    sizes = " or ".join(f"{size:,} {part} images" for part, size in expected.items())
    return f"looks like {benchmark}, which has {sizes}, but has {count:,}; say so beside any score"


def is_filler(key: str) -> bool:
    """Whether this is one of raw COD10K's photos without a camouflaged object, which its official counts omit."""
    return "cod10k-noncam" in key.lower()


def _from_keys(keys: Sequence[str]) -> str | None:
    names = [key.rpartition("/")[2].lower() for key in keys]
    shares = {source: sum(name.startswith(prefix) for name in names) for prefix, source in _KEY_PREFIXES.items()}
    if not names or sum(shares.values()) < 0.9 * len(names):
        return None
    return TRAINING_SET if all(shares.values()) else max(shares, key=shares.__getitem__)

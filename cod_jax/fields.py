"""The config fields that every model has, with their ranges. docs/training.md explains each. It loads no JAX."""

import dataclasses
import numbers
import re
from collections.abc import Mapping
from typing import Any

from input_pipeline.errors import UserError
from input_pipeline.settings import Rule, rules_of, setting

DATASET_FIELDS = ("data.train", "data.val", "data.test")
LENGTH_FIELDS = ("epochs", "steps", "patience")
"""They change a run's result, but may be raised to let it go on."""

SEARCHES = ("once", "auto", "thorough")

_SIDE = Rule(at_least=16, at_most=4096)
_MOST_STEPS = 2**31 - 1  # The step is an int32 on the device.


@dataclasses.dataclass(frozen=True)
class RunFields:
    seed: int = setting(0, at_least=0, below=2**63)
    image_size: int | tuple[int, int] = 256
    batch_size: int = setting(16, at_least=1, at_most=65536)
    epochs: int = setting(10, at_least=1, at_most=1_000_000)
    steps: int = setting(0, at_least=0, at_most=_MOST_STEPS)
    accumulate: int = setting(1, at_least=1)
    batch_norm: str = setting("global", choices=("global", "per_device"))
    remat: bool = setting(False, changes_result=False)
    dtype: str = setting("auto", choices=("auto", "float32", "bfloat16"))
    init_from: str = ""
    teacher: str = ""
    cache_features: bool = True  # Cached features are rounded to float16.
    checkpoint_every: int = setting(1000, at_least=1, changes_result=False)
    log_every: int = setting(20, at_least=1, changes_result=False)
    profile: int = setting(0, at_least=0, at_most=100, changes_result=False)
    validate_every: int = setting(1, at_least=1)
    best_by: str = setting("loss", choices=("loss", "dice"))
    patience: int = setting(0, at_least=0)
    search: str = setting("once", choices=SEARCHES)
    calibrate: bool = False
    save_examples: int = setting(0, at_least=0, changes_result=False)


@dataclasses.dataclass(frozen=True)
class DataFields:
    """Where a dataset lies changes nothing. What it holds does, and runs record that as fingerprints."""

    train: str = setting("", changes_result=False)
    val: str = setting("", changes_result=False)
    test: str = setting("", changes_result=False)
    keep_empty: bool = True
    negatives: float = setting(0.0, at_least=0, at_most=1)
    views: int = setting(0, at_least=0, at_most=100)
    edge_width: int = setting(3, at_least=1, at_most=255)


@dataclasses.dataclass(frozen=True)
class DistributedFields:
    coordinator: str = setting("", changes_result=False)
    processes: int = setting(1, at_least=0, at_most=65536, changes_result=False)
    process_id: int = setting(0, at_least=0, changes_result=False)
    detect: bool = setting(False, changes_result=False)


SECTIONS: dict[str, type] = {"": RunFields, "data": DataFields, "distributed": DistributedFields}


def result_fields(fields: Mapping[str, Any]) -> dict[str, Any]:
    """Of a config's flat fields, those that bear on a run's result. `seed` and `LENGTH_FIELDS` are among them."""
    rules = {name: rule for section, cls in SECTIONS.items() for name, rule in rules_of(section, cls).items()}
    idle = {name for name, rule in rules.items() if not rule.changes_result}
    if fields.get("init_from"):  # Every weight comes from there.
        idle.add("model.pretrained")
    return {name: value for name, value in fields.items() if name not in idle}


def height_and_width(size: Any, name: str = "image_size") -> tuple[int, int]:
    """An input size, checked, from a square's side, a pair, or text such as "416" or "320x480"."""
    sides = size
    if isinstance(size, str) and re.fullmatch(r"\d{1,9}(x\d{1,9})?", size, re.IGNORECASE):
        sides = [int(side) for side in size.lower().split("x")]
    sides = list(sides) if isinstance(sides, list | tuple) else [sides]
    if len(sides) not in (1, 2) or not all(isinstance(side, numbers.Integral) for side in sides):
        raise UserError(f"{name} must be a side such as 416, or a height and a width such as 320x480, not {size!r}.")
    for side in sides:
        _SIDE.check(name if len(sides) == 1 else f"A side of {name}", int(side))
    return int(sides[0]), int(sides[-1])

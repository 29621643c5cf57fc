"""Config fields that state their own rules, beside their defaults."""

import dataclasses
from collections.abc import Collection
from typing import Any, TypeVar

T = TypeVar("T")

RULE = "rule"


@dataclasses.dataclass(frozen=True)
class Rule:
    """The values that a field takes, and whether two runs that differ in it give different results."""

    at_least: float | None = None
    above: float | None = None
    at_most: float | None = None
    below: float | None = None
    choices: Collection[Any] = ()
    changes_result: bool = True


def setting(default: T, **rule: Any) -> T:
    """A dataclass field with a `Rule`, as in `width: int = setting(64, at_least=2)`."""
    return dataclasses.field(default=default, metadata={RULE: Rule(**rule)})

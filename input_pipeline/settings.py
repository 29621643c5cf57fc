"""Config fields that state their own rules, beside their defaults."""

import dataclasses
import math
import operator
from collections.abc import Collection
from typing import Any, TypeVar

from input_pipeline.errors import UserError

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

    def check(self, name: str, value: Any) -> None:
        """Refuses a value that breaks the rule, and any number that is not finite."""
        if self.choices and value not in self.choices:
            *others, last = map(str, self.choices)
            raise UserError(f"{name} is {value!r}; choose {', '.join(others)}{' or ' * bool(others)}{last}.")
        if isinstance(value, float) and not math.isfinite(value):
            raise UserError(f"{name} is {value}, but must be a finite number.")
        bounds = [(words, bound, holds) for words, bound, holds in self._bounds() if bound is not None]
        if not all(isinstance(value, int | float) and holds(value, bound) for _, bound, holds in bounds):
            wanted = " and ".join(f"{words} {bound}" for words, bound, _ in bounds)
            raise UserError(f"{name} is {value!r}, but must be {wanted}.")

    def _bounds(self) -> list[tuple[str, float | None, Any]]:
        return [
            ("at least", self.at_least, operator.ge),
            ("above", self.above, operator.gt),
            ("at most", self.at_most, operator.le),
            ("below", self.below, operator.lt),
        ]


def setting(default: T, **rule: Any) -> T:
    """A dataclass field with a `Rule`, as in `width: int = setting(64, at_least=2)`."""
    return dataclasses.field(default=default, metadata={RULE: Rule(**rule)})


def rules_of(section: str, cls: type) -> dict[str, Rule]:
    """The rules of a dataclass that is a section of the config, by dotted name. The top level's section is ""."""
    prefix = f"{section}." if section else ""
    return {prefix + field.name: field.metadata[RULE] for field in dataclasses.fields(cls) if RULE in field.metadata}

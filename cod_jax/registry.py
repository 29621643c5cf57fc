"""How a config's name for a model, a backbone or a loss finds its code."""

import dataclasses
import filecmp
from collections.abc import Mapping
from importlib import metadata
from pathlib import Path
from pkgutil import resolve_name
from typing import Generic, TypeVar

from input_pipeline.errors import UserError

T = TypeVar("T")


@dataclasses.dataclass(frozen=True)
class Registry(Generic[T]):
    """Ours, those that installed packages publish, and those of the launch files that this process has run.

    Attributes:
        kind: The noun for messages.
        group: The entry-point group.
        built_in: Each of ours as "module:name", which is imported only when it is asked for.
    """

    kind: str
    group: str
    built_in: Mapping[str, str] = dataclasses.field(default_factory=dict)
    _supplied: dict[str, tuple[T, Path]] = dataclasses.field(default_factory=dict)

    def names(self) -> list[str]:
        return sorted({*self.built_in, *metadata.entry_points(group=self.group).names, *self._supplied})

    def find(self, name: str) -> T:
        if name in self._supplied:
            return self._supplied[name][0]
        if (found := self._installed(name)) is None:
            raise UserError(
                f"No {self.kind} named {name!r} is installed. Choose one of {', '.join(self.names())}; "
                "or, to open a model whose launch file defines it, give --code=FILE."
            )
        return found

    def supply(self, name: str, value: T, file: Path) -> None:
        """Saved models hold only the name, so it may not mean two things. A file or its copy may redefine its own."""
        if self._installed(name) not in (None, value):
            raise UserError(f"{file} defines the {self.kind} {name!r}, but one is installed already. Rename it.", file)
        earlier, origin = self._supplied.get(name, (value, file))
        if earlier != value and origin.exists() and not filecmp.cmp(origin, file, shallow=False):
            fix = "Rename one, or have both import it from one module."
            raise UserError(f"{origin} and {file} both define a {self.kind} named {name!r}. {fix}", origin, file)
        self._supplied[name] = value, file

    def _installed(self, name: str) -> T | None:
        if name in self.built_in:
            return resolve_name(self.built_in[name])
        return next((point.load() for point in metadata.entry_points(group=self.group, name=name)), None)

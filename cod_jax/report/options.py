"""A report's settings. They stand apart so that the command line can show their defaults without loading anything."""

import dataclasses
from collections.abc import Mapping, Sequence


@dataclasses.dataclass(frozen=True)
class Options:
    """The flags of `cod report`."""

    title: str = "Camouflaged object detection"
    published: bool = False
    published_rows: Sequence[str] = ()
    rename: Mapping[str, str] = dataclasses.field(default_factory=dict)
    baseline: str = ""
    examples: int = 4
    images: Sequence[str] = ()
    models: bool = True
    seed: int = 0
    code: str = ""
    overwrite: bool = False

    def __post_init__(self) -> None:
        for name in ("published_rows", "images"):  # One name is not a sequence of letters.
            if isinstance(value := getattr(self, name), str):
                object.__setattr__(self, name, [value])

"""A report's settings. They stand apart so that the command line can show their defaults without loading anything."""

import dataclasses


@dataclasses.dataclass(frozen=True)
class Options:
    """The flags of `cod report`."""

    title: str = "Camouflaged object detection"
    published: bool = False
    baseline: str = ""
    examples: int = 4
    models: bool = True
    seed: int = 0
    code: str = ""
    overwrite: bool = False

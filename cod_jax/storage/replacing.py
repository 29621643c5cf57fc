"""The one rule for who may replace a file.

We replace only what we wrote and nobody has changed since, and never so as to lose another model's or another input's
result. Anything else needs `--overwrite`. Each format says what it knows of an existing file, and this module decides.
"""

import dataclasses
import os
from collections.abc import Callable
from pathlib import Path

from input_pipeline.errors import UserError


@dataclasses.dataclass(frozen=True)
class Origin:
    """Whose result a file is, by content and never by path.

    Attributes:
        model: The model's identity.
        setting: How it was run, if not plainly, such as "flip".
        input: The digest of the photo or dataset.
    """

    model: str = ""
    setting: str = ""
    input: str = ""

    def has_model_of(self, other: "Origin") -> bool:
        return (self.model, self.setting) == (other.model, other.setting)


@dataclasses.dataclass(frozen=True)
class Ours:
    """A file that we wrote. `origin` is None if it does not say whose result it is."""

    origin: Origin | None = None
    edited: bool = False


FOREIGN = "was not written by cod-jax"
OTHER_MODEL = "holds the result of another model or setting"


def objection(found: Ours | None, origin: Origin | None, agrees: Callable[[], bool] = lambda: True) -> str:
    """Why an existing file may not be replaced by a result of `origin`; empty if it may.

    Where either origin is unknown, `agrees` decides: whether the old content says what the new one does.
    """
    if found is None:
        return FOREIGN
    if found.edited:
        return "has been edited since cod-jax wrote it"
    if found.origin is None or origin is None:
        return "" if agrees() else "holds other results"
    if not found.origin.has_model_of(origin):
        return OTHER_MODEL
    return "" if found.origin.input == origin.input else "holds the result for another input of that name"


def refusal(path: Path, reason: str, option: str) -> UserError:
    return UserError(f"{path} {reason}. Move it away, choose another {option}, or add --overwrite.", path)


def check_replaceable(path: Path, objection_to: Callable[[Path], str], option: str, overwrite: bool) -> None:
    """Refuses unless `path` is free or may be replaced. `option` is what the user calls it, such as "--out"."""
    if not os.path.lexists(path):
        return
    if path.is_dir():
        raise UserError(f"{path} is a folder, where a file has to go. Choose another {option}.", path)
    if not overwrite and not is_empty(path) and (reason := FOREIGN if path.is_symlink() else objection_to(path)):
        raise refusal(path, reason, option)


def is_empty(path: Path) -> bool:
    """A power cut leaves such files in place of the last ones written, and nothing is lost with them."""
    return path.is_file() and not path.is_symlink() and not path.stat().st_size


def check_folder(folder: Path, option: str) -> None:
    """Refuses a folder that cannot be made because a file is in the way."""
    if blocker := next((path for path in (folder, *folder.parents) if path.exists() and not path.is_dir()), None):
        raise UserError(f"{blocker} is a file, where a folder is needed. Choose another {option}.", blocker)

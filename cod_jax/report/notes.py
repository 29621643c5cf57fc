"""What a report has left out, and why."""

import os
from pathlib import Path

from input_pipeline.errors import UserError, log

_Paths = tuple[str | os.PathLike[str], ...]


class Notes:
    """Each note is said once on the terminal, and kept for the page, whose reader may not have seen the terminal.

    Attributes:
        texts: As they were said.
        shareable: With absolute paths cut to their last part, since the page gets passed around.
    """

    def __init__(self) -> None:
        self.texts: list[str] = []
        self.shareable: list[str] = []

    def add(self, text: str, *paths: str | os.PathLike[str], cause: Exception | None = None) -> None:
        """`paths` are those that the note may name. The message of `cause` follows the text."""
        said, shared = text, _shortened(text, paths)
        if cause:
            said += f" {str(cause).strip() or type(cause).__name__}"
            shared += f" {_shareable_message(cause, paths)}"
        if (said := said.replace("\n", " ")) not in self.texts:
            self.texts.append(said)
            self.shareable.append(shared.replace("\n", " "))
            log.warning("Note: %s", said)


def _shareable_message(error: Exception, paths: _Paths) -> str:
    """Only our own errors say which of their words are paths."""
    if isinstance(error, UserError):
        return _shortened(str(error), (*error.paths, *paths, Path.home()))
    if isinstance(error, OSError) and error.strerror:
        return f"{error.strerror}."
    return f"{type(error).__name__}."


def _shortened(text: str, paths: _Paths) -> str:
    for path in sorted([os.fspath(path) for path in paths], key=len, reverse=True):
        if os.path.isabs(path) and (name := Path(path).name):
            text = text.replace(path, f"\N{HORIZONTAL ELLIPSIS}/{name}")
    return text

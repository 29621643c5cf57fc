"""How the library speaks to its user: one error type, and one logger for notes."""

import logging
import os

log = logging.getLogger("cod_jax")


class UserError(ValueError):
    """A mistake the user can fix. The message names the file or field and the fix, in one or two lines.

    Attributes:
        paths: The paths that the message names, as it spells them, so that a page to be shared can shorten them.
    """

    def __init__(self, message: str, *paths: str | os.PathLike[str]) -> None:
        super().__init__(message)
        self.paths = tuple(os.fspath(path) for path in paths)

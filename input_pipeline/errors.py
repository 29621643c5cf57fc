"""How the library speaks to its user: one error type, and one logger for notes."""

import logging

log = logging.getLogger("cod_jax")


class UserError(ValueError):
    """A mistake the user can fix. The message names the file or field and the fix, in one or two lines."""

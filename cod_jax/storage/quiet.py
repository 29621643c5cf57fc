"""Keeping Orbax's logging away from the caller's."""

import contextlib
import logging
from collections.abc import Iterator

from absl import logging as absl_logging


@contextlib.contextmanager
def quiet_orbax() -> Iterator[None]:
    """Orbax logs as it is imported, and logs each failure before raising it.

    It does so through absl, which configures a root logger that has no handler, so that the caller no longer can.
    """

    def is_anothers(record: logging.LogRecord) -> bool:
        return "orbax" not in record.pathname

    logger, placeholder = absl_logging.get_absl_logger(), logging.StreamHandler()
    logger.addFilter(is_anothers)
    if not logging.root.handlers:
        placeholder.setLevel(logging.WARNING)  # What Python does for want of a handler.
        logging.root.addHandler(placeholder)
    try:
        yield
    finally:
        logging.root.removeHandler(placeholder)
        logger.removeFilter(is_anothers)

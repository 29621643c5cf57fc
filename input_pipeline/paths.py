"""Paths that users give for us to write to."""

import os
import re
from pathlib import Path

from input_pipeline.errors import UserError


def writable_path(given: str | os.PathLike[str], option: str) -> Path:
    """The absolute path, with `~` expanded. `option` is what the user calls it, such as "--out".

    A URL is refused: `pathlib` would make gs://bucket/run the local folder gs:/bucket/run.
    """
    text = os.fspath(given)
    if re.match(r"[A-Za-z][A-Za-z0-9+.-]+:[/\\]", text):
        raise UserError(f"{option} is a URL ({text}), and only local paths can be written. Mount it, or copy later.")
    return Path(os.path.abspath(os.path.expanduser(text)))

"""What a report has left out, and why."""

import re
from pathlib import Path

from input_pipeline.errors import log


class Notes:
    """Each note is said once on the terminal, and kept for the page, whose reader may not have seen the terminal."""

    def __init__(self) -> None:
        self.texts: list[str] = []

    @property
    def shareable(self) -> list[str]:
        """With absolute paths cut to their last part: the page gets passed around."""
        folders = re.compile(rf"(?<![^\s=`'\"(])(?:{re.escape(str(Path.home()))}|)/(?:[^\s/]+/)+")
        return [folders.sub("\N{HORIZONTAL ELLIPSIS}/", text) for text in self.texts]

    def add(self, text: str) -> None:
        text = " ".join(text.split("\n"))
        if text not in self.texts:
            self.texts.append(text)
            log.warning("Note: %s", text)

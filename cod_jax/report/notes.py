"""What a report has left out, and why."""

import os
import re
from pathlib import Path

from input_pipeline.errors import log


class Notes:
    """Each note is said once on the terminal, and kept for the page, whose reader may not have seen the terminal."""

    def __init__(self) -> None:
        self.texts: list[str] = []
        self.paths = [str(Path.home())]

    @property
    def shareable(self) -> list[str]:
        """With absolute paths cut to their last part: the page gets passed around.

        Errors name paths within sentences, so a folder with a space in its name is known only from `paths`.
        """
        names = {name for path in self.paths for name in Path(os.path.abspath(path)).parts if " " in name}
        folder = "|".join([*map(re.escape, sorted(names)), r"[^\s/]+"])
        folders = re.compile(rf"(?<![^\s=`'\"(])/(?:(?:{folder})/)+")
        return [folders.sub("\N{HORIZONTAL ELLIPSIS}/", text) for text in self.texts]

    def add(self, text: str) -> None:
        text = " ".join(text.split("\n"))
        if text not in self.texts:
            self.texts.append(text)
            log.warning("Note: %s", text)

"""What a report has left out, and why."""

from input_pipeline.errors import log


class Notes:
    """Each note is said once on the terminal, and kept for the page, whose reader may not have seen the terminal."""

    def __init__(self) -> None:
        self.texts: list[str] = []

    def add(self, text: str) -> None:
        text = " ".join(text.split("\n"))
        if text not in self.texts:
            self.texts.append(text)
            log.warning("Note: %s", text)

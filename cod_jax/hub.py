"""Files from the Hugging Face hub."""

import re
from pathlib import Path

from input_pipeline.errors import UserError, log


def is_hub_name(text: str) -> bool:
    """Whether `text` reads as OWNER/NAME, and not as a file or folder."""
    looks_right = re.fullmatch(r"\w[\w.-]*/[\w.-]+", text) and not text.endswith(
        (".safetensors", ".pth", ".pt", ".bin")
    )
    return bool(looks_right) and not Path(text).exists()


def fetch(repository: str, filename: str, hint: str, revision: str | None = None) -> Path:
    """The file's local path, at a commit if one is given. It downloads once; later calls use no network."""
    import huggingface_hub

    latest = None
    try:
        cached = huggingface_hub.try_to_load_from_cache(repository, filename, revision=revision)
        if isinstance(cached, str):
            return Path(cached)
        latest = huggingface_hub.try_to_load_from_cache(repository, filename)
        log.info("Downloading %s from %s on the Hugging Face hub.", filename, repository)
        return Path(huggingface_hub.hf_hub_download(repository, filename, revision=revision))
    except Exception as error:  # The hub's and its HTTP client's errors share no other base.
        if isinstance(latest, str):
            log.warning("Revision %s of %s is out of reach, so the copy on disk is used.", revision, repository)
            return Path(latest)
        raise UserError(
            f"{repository} is not on disk, and could not be fetched from Hugging Face ({type(error).__name__}).\n{hint}"
        ) from error

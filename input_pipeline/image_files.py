"""Image files, on disk or in memory: their size limit, and errors that name the file and the cause.

Pillow's settings and the warning filters belong to the whole process, so none is changed here.
"""

import contextlib
import contextvars
import functools
import hashlib
import io
import os
import struct
from collections.abc import Iterator
from typing import IO, Any, NamedTuple

from PIL import Image, UnidentifiedImageError

from input_pipeline.errors import UserError

MAX_PIXELS = 200_000_000
DECODER_ERRORS = (OSError, SyntaxError, ValueError, EOFError, RuntimeError, struct.error)
_reading = contextvars.ContextVar("reading", default=False)


class Encoded(NamedTuple):
    """An image file held in memory, and what to call it in errors."""

    name: str
    data: bytes


File = str | os.PathLike[str] | Encoded


def opened(source: File) -> IO[bytes]:
    return io.BytesIO(source.data) if isinstance(source, Encoded) else open(source, "rb")


def file_bytes(source: File) -> bytes:
    with explained(source), opened(source) as file:
        return file.read()


def file_digest(source: File) -> str:
    with explained(source), opened(source) as file:
        return hashlib.file_digest(file, "sha256").hexdigest()  # type: ignore[call-overload]


def name_of(source: object, otherwise: str = "the image") -> str:
    if isinstance(source, str | os.PathLike):
        return os.fspath(source)
    return source.name if isinstance(source, Encoded) else getattr(source, "filename", "") or otherwise


def unreadable(source: object, reason: str, otherwise: str = "the image") -> UserError:
    name = name_of(source, otherwise)
    return UserError(f"Cannot read {name}: {reason}.", *[name] * os.path.isabs(name))


def check_size(height: int, width: int) -> None:
    if height * width > MAX_PIXELS:
        raise Image.DecompressionBombError(f"it is above the limit of {MAX_PIXELS // 1_000_000} megapixels")


@contextlib.contextmanager
def explained(source: File | Image.Image) -> Iterator[None]:
    _install_size_check()
    before = _reading.set(True)
    try:
        yield
    except UserError:
        raise
    except Image.DecompressionBombError as error:
        raise unreadable(source, f"{error}. Shrink or tile it") from error
    except UnidentifiedImageError as error:
        raise unreadable(source, "it is not an image of a known format. Replace or remove it") from error
    except DECODER_ERRORS as error:
        reason = getattr(error, "strerror", None) or f"it is damaged ({str(error).strip()}). Replace or remove it"
        raise unreadable(source, reason) from error
    finally:
        _reading.reset(before)


@functools.cache
def _install_size_check() -> None:
    """Gives Pillow our limit while a thread is within `explained`, and leaves it its own everywhere else.

    Pillow has no limit for one call, and raising `MAX_IMAGE_PIXELS`, even briefly, would raise it for every thread.
    """
    pillows = Image._decompression_bomb_check

    def check(size: tuple[int, int], *args: Any, **options: Any) -> None:
        return check_size(*size) if _reading.get() else pillows(size, *args, **options)

    Image._decompression_bomb_check = check

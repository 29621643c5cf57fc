"""A process's peak memory."""

import resource
import sys


def peak_bytes(usage: resource.struct_rusage | None = None) -> int:
    """The largest resident size in `usage`, or else of this process. macOS counts it in bytes, and Linux in KiB."""
    usage = usage or resource.getrusage(resource.RUSAGE_SELF)
    return usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)

"""One line, in place of pages, when another process of a run dies. Run as a script, this is the relay.

JAX then aborts this process from C++, with a stack trace, and has no working hook for Python. So what native code
writes to standard error goes through a small process that outlives this one.
"""

import atexit
import contextlib
import os
import re
import select
import signal
import subprocess
import sys
from collections.abc import Iterator

LOST = (
    "Another process of this run has died or cannot be reached; its own output says why. "
    "Start them all again to go on from the last checkpoint."
)

_ABORTING = b"Terminating process because the JAX distributed service"
_BROKEN_LINK = re.compile(r"Gloo [\w -]+ failed|remote process exited")  # The second is NCCL's.
_BURST_SECONDS = 0.5


class PeerLost(ConnectionError):
    """A collective operation failed, as another process has gone."""


@contextlib.contextmanager
def naming_lost_peers() -> Iterator[None]:
    """For when a collective operation finds out first, before JAX's heartbeat does."""
    try:
        yield
    except (ValueError, RuntimeError) as error:
        if not _BROKEN_LINK.search(str(error)):
            raise
        atexit.register(_exit_now)
        raise PeerLost(LOST) from error


def _exit_now() -> None:
    """JAX's own exit handler would wait minutes for the dead process, and then abort."""
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(1)


@contextlib.contextmanager
def relaying_native_errors() -> Iterator[None]:
    """Python's own standard error stays direct, so a progress bar still finds its terminal."""
    relay = subprocess.Popen([sys.executable, "-I", __file__], stdin=subprocess.PIPE, stdout=2)
    assert relay.stdin
    with open(os.dup(2), "w", buffering=1, errors="backslashreplace") as direct:
        os.dup2(relay.stdin.fileno(), 2)
        relay.stdin.close()
        try:
            with contextlib.redirect_stderr(direct):
                yield
        finally:
            if not isinstance(sys.exception(), PeerLost):  # JAX's abort may still be on its way.
                os.dup2(direct.fileno(), 2)


def _relay() -> None:
    """Passes on each burst of output, except the one that ends in JAX's abort."""
    for number in (signal.SIGINT, signal.SIGTERM):  # A terminal or a scheduler signals the whole group.
        signal.signal(number, signal.SIG_IGN)
    while burst := os.read(0, 2**16):
        while len(burst) < 2**20 and select.select([0], [], [], _BURST_SECONDS)[0] and (more := os.read(0, 2**16)):
            burst += more
        if _ABORTING in burst:
            print(f"cod: {LOST}", flush=True)
            sys.stdin.buffer.read()
        else:
            sys.stdout.buffer.write(burst)
            sys.stdout.flush()


if __name__ == "__main__":
    _relay()

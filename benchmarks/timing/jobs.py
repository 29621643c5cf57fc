"""Starts a worker's process and talks to it."""

import contextlib
import json
import os
import select
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import IO, Any, cast

LOG_LINES = 12


class Job:
    """`result` gathers the worker's replies, or an "error". Leaving the `with` block ends the process."""

    def __init__(self, settings: dict[str, Any], environment: dict[str, str], timeout: float) -> None:
        self.result: dict[str, Any] = {}
        self.timeout, self.deadline = timeout, time.monotonic() + timeout
        self.folder = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        self.log = Path(self.folder.name, "log")
        with self.log.open("wb") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-m", "benchmarks.timing.worker", json.dumps(settings)],
                # An empty cache, so that compile times compare, unless the caller names one.
                env={"TORCHINDUCTOR_CACHE_DIR": self.folder.name, **environment},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                bufsize=0,
                start_new_session=True,
            )
        self.requests, self.replies = cast(IO[bytes], self.process.stdin), cast(IO[bytes], self.process.stdout)

    def __enter__(self) -> "Job":
        return self

    def __exit__(self, *error: object) -> None:
        self._stop()
        self.folder.cleanup()

    def receive(self) -> bool:
        """Waits for the next reply, and says whether one came."""
        if not select.select([self.replies], [], [], max(0, self.deadline - time.monotonic()))[0]:
            self._fail(f"timed out after {self.timeout:g} s")
        elif line := self.replies.readline():
            self.result |= json.loads(line)
        else:
            self._fail("failed")
        return "error" not in self.result

    def advance(self) -> None:
        """Lets a warm worker time one window, or after the last one profile itself."""
        if "error" in self.result:
            return
        self.deadline = time.monotonic() + self.timeout
        with contextlib.suppress(BrokenPipeError):  # `receive` reports a worker that has died.
            self.requests.write(b"\n")
        self.receive()

    def _fail(self, reason: str) -> None:
        self._stop()
        tail = self.log.read_text(errors="replace").splitlines()[-LOG_LINES:]
        self.result["error"] = "\n    ".join([reason, *(line[:300] for line in tail)])

    def _stop(self) -> None:
        if self.process.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)  # The group holds PyTorch's compile workers.
            self.process.wait()

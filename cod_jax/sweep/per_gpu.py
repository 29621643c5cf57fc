"""Several runs at once, each in a process of its own that sees one GPU. Run as a module, this is that process."""

import contextlib
import json
import logging
import os
import signal
import subprocess
import sys
import time
from collections import deque
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from cod_jax.config import flat_fields, from_saved, use_code
from cod_jax.sweep.runs import SweepRun
from input_pipeline.errors import UserError, log

_VISIBLE = "CUDA_VISIBLE_DEVICES"
_POLL_SECONDS = 0.2


def local_gpus() -> list[str]:
    """What to set CUDA_VISIBLE_DEVICES to, for each GPU. JAX is not asked, as it would claim their memory."""
    listed = os.environ.get(_VISIBLE)
    if listed is None:
        with contextlib.suppress(OSError, subprocess.CalledProcessError):
            listed = subprocess.check_output(["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"], text=True)
    gpus = [gpu for gpu in (listed or "").replace(",", " ").split() if gpu != "-1"]
    if not gpus:
        raise UserError(f"--per-gpu found no NVIDIA GPU. List them in {_VISIBLE}, or leave the flag out.")
    return gpus


def train_per_gpu(runs: Sequence[SweepRun], gpus: Sequence[str]) -> None:
    """A GPU takes the next run as soon as it is free. A run that fails stays unfinished."""
    waiting = deque(runs)
    busy: dict[int, tuple[SweepRun, subprocess.Popen[bytes]]] = {}
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        while waiting or busy:
            for slot, gpu in enumerate(gpus):
                if slot in busy and busy[slot][1].poll() is not None:
                    _conclude(*busy.pop(slot))
                if slot not in busy and waiting:
                    run = waiting.popleft()
                    busy[slot] = run, _start(run, gpu)
            time.sleep(_POLL_SECONDS)
    except KeyboardInterrupt:
        raise UserError("Stopped. Run the same command to go on.") from None
    finally:
        signal.signal(signal.SIGTERM, previous)
        for _, process in busy.values():  # Each saves a checkpoint before it ends.
            process.terminate()
        for _, process in busy.values():
            process.wait()


def _log_file(run: SweepRun) -> Path:
    """Beside the run folder, which must be empty when training starts."""
    return run.folder.path.with_suffix(".log")


def _start(run: SweepRun, gpu: str) -> subprocess.Popen[bytes]:
    log.info("Started %s on GPU %s. Its log is %s.", run.name, gpu, _log_file(run))
    run.folder.path.parent.mkdir(exist_ok=True)
    request = json.dumps({"source": run.source, "fields": flat_fields(run.config), "overwrite": run.overwrite})
    command = [sys.executable, "-P", "-m", __name__, request, str(run.folder.path)]
    with _log_file(run).open("ab") as file:
        return subprocess.Popen(command, env={**os.environ, _VISIBLE: gpu}, stdout=file, stderr=file)


def _conclude(run: SweepRun, process: subprocess.Popen[bytes]) -> None:
    if process.returncode:
        log.error("cod: %s failed, with status %d. See the end of %s.", run.name, process.returncode, _log_file(run))
    else:
        run.mark_finished()
        log.info("Finished %s.", run.name)


def _train(workdir: str, source: str, fields: dict[str, Any], overwrite: bool) -> None:
    from cod_jax.training.launch import train

    log.addHandler(logging.StreamHandler())
    log.setLevel(logging.INFO)
    log.propagate = False
    try:
        use_code(source)
        train(from_saved(fields), workdir, overwrite=overwrite)
    except (UserError, OSError) as error:
        sys.exit(f"cod: {error}")


if __name__ == "__main__":
    _train(sys.argv[2], **json.loads(sys.argv[1]))

"""Takes the measurements one process at a time, within each stage's limit and the command's, and records each."""

import contextlib
import dataclasses
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from benchmarks.campaign.plan import Setting, Stage, Task
from cod_jax.tuning import HUGE_PAGES
from input_pipeline.errors import UserError, log
from input_pipeline.storage import CACHE_VARIABLE, read_json, write_json

GRACE_SECONDS = 15
"""For a process that is told to stop to save a checkpoint. It is taken out of the command's time."""
SHORTEST_SECONDS = {"cpu": 20, "gpu": 75}
"""With less time than this left, a task would only be cut while it compiles, and is not started."""


class Results:
    """results.json. A task's entry has its "seconds" over all "attempts", and at last a "result" or an "error"."""

    def __init__(self, setting: Setting) -> None:
        self.setting, self._file = setting, Path(setting.workdir, "results.json")
        self._header = {"platform": setting.platform, "reduced": setting.reduced}
        saved: Any = read_json(self._file) if self._file.exists() else self._header | {"tasks": {}}
        if not self._header.items() <= saved.items():
            raise UserError(f"{self._file} is of another size or platform. Choose a new --workdir.")
        self.by_name: dict[str, dict[str, Any]] = saved["tasks"]
        self._file.parent.mkdir(parents=True, exist_ok=True)

    def _entry(self, task: Task) -> dict[str, Any]:
        return self.by_name.get(task.name, {"seconds": 0, "attempts": 0})

    def add(self, task: Task, seconds: float, outcome: dict[str, Any]) -> None:
        entry = self._entry(task)
        self.by_name[task.name] = {"seconds": entry["seconds"] + seconds, "attempts": entry["attempts"] + 1, **outcome}
        write_json(self._file, self._header | {"tasks": self.by_name})

    def pending(self, stage: Stage) -> list[Task]:
        return [task for task in stage.tasks if not {"result", "error"} & self._entry(task).keys()]

    def seconds(self, stage: Stage) -> float:
        return sum(self._entry(task)["seconds"] for task in stage.tasks)

    def has_failed(self, task: Task) -> bool:
        entry = self._entry(task)
        return "error" in entry or not entry.get("result", {}).get("agrees", True)

    def forget_failures(self, stages: Sequence[Stage]) -> None:
        for task in (task for stage in stages for task in stage.tasks if self.has_failed(task)):
            self.by_name[task.name] = {name: self._entry(task)[name] for name in ("seconds", "attempts")}


def run(stages: Sequence[Stage], results: Results, deadline: float) -> None:
    """Gives each stage one turn.

    Those that have had their time in earlier commands go last, so that none is starved, and get longer, so that even a
    slow compilation ends.
    """
    shortest = SHORTEST_SECONDS[results.setting.platform]

    def turns(stage: Stage) -> float:
        """A turn mostly ends short of its limit, when what is left is too little to start another task."""
        return (results.seconds(stage) + shortest) // stage.seconds

    with contextlib.suppress(KeyboardInterrupt):
        for stage in sorted(stages, key=turns):
            end = min(time.monotonic() + stage.seconds * (1 + turns(stage)), deadline - GRACE_SECONDS)
            for task in results.pending(stage):
                if task.needs_data and not results.setting.data.exists():
                    log.info("Stage %d: %s waits for the pack's data.", stage.number, task.name)
                elif end - time.monotonic() >= shortest:
                    log.info("Stage %d: %s.", stage.number, task.name)
                    _attempt(task, results, end)


def _environment(setting: Setting) -> dict[str, str]:
    defaults = {"GLIBC_TUNABLES": HUGE_PAGES} if setting.platform == "cpu" else {}
    required = {
        "PYTHONPATH": os.pathsep.join(sys.path),
        "JAX_PLATFORMS": "cuda,cpu" if setting.platform == "gpu" else "cpu",  # So that a missing GPU is an error.
        "HF_HUB_OFFLINE": "1",
        CACHE_VARIABLE: str(Path(setting.workdir, "cache")),
    }
    return defaults | os.environ | required


def _attempt(task: Task, results: Results, end: float) -> None:
    started, outcome = time.monotonic(), {}
    with tempfile.TemporaryDirectory() as folder:
        reply = Path(folder, "reply.json")
        request = json.dumps([dataclasses.asdict(results.setting), task.function, task.arguments, str(reply)])
        process = subprocess.Popen(
            [sys.executable, "-m", "benchmarks.campaign.worker", request],
            env=_environment(results.setting),
            stdout=sys.__stderr__,
            start_new_session=True,
        )
        try:
            outcome = {"error": f"its process ended with status {process.wait(end - started)}"}
        except subprocess.TimeoutExpired:
            log.info("Time is up for %s.", task.name)
        finally:
            _stop(process)
            results.add(task, time.monotonic() - started, read_json(reply) if reply.exists() else outcome)


def _stop(process: subprocess.Popen[bytes]) -> None:
    process.terminate()
    try:
        process.wait(GRACE_SECONDS - 3)
    except subprocess.TimeoutExpired:  # A compiler does not listen.
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()

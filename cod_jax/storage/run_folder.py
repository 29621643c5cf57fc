"""A run folder: its record, its history and its lock. docs/training.md describes the format."""

import contextlib
import json
import platform
import re
import subprocess
from collections.abc import Iterator, Mapping
from importlib import metadata
from pathlib import Path
from typing import Any

from input_pipeline.errors import UserError, log
from input_pipeline.folders import is_junk
from input_pipeline.storage import read_json, write_json

FORMAT_VERSION = 1

# Fields that may change on resuming. Datasets are compared by content instead, so they may move.
_FREE_FIELDS = (
    *("epochs", "steps", "checkpoint_every", "log_every", "save_examples", "remat", "patience"),
    *("data.train", "data.val", "data.test"),
)


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path.expanduser().absolute()
        self.record_file = self.path / "run.json"
        self.history_file = self.path / "history.json"
        self.frozen_file = self.path / "frozen.safetensors"
        self.checkpoints = self.path / "checkpoints"
        self.scores = self.path / "scores"

    def record(self) -> dict[str, Any]:
        record = read_json(self.record_file)
        if not isinstance(record, dict) or not {"format_version", "config", "fingerprints"} <= record.keys():
            raise UserError(f"{self.record_file} was not written by cod train. Choose another folder.")
        if record["format_version"] > FORMAT_VERSION:
            raise UserError(
                f"{self.path} was saved by a newer cod-jax (format {record['format_version']}). Upgrade it."
            )
        return record

    def history(self) -> list[dict[str, float]]:
        return read_json(self.history_file) if self.history_file.exists() else []

    def steps(self) -> list[int]:
        """The steps of the whole checkpoints. Orbax gives a folder its plain number only once it is complete."""
        return sorted(int(path.name) for path in self.checkpoints.glob("*") if path.name.isdecimal())

    def check_path(self) -> None:
        """Orbax looks for its own files with the whole path as a glob. Finding none, it saves half a checkpoint."""
        if match := re.search(r"\[[^/]+\]|\*\*", str(self.path)):
            raise UserError(f"Checkpoints cannot be saved in {self.path}, as it has {match[0]} in it. Rename it.")

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Keeps other runs out. The system frees the lock when its holder dies, however it dies."""
        import filelock

        self.check_path()
        if self.record_file.exists():
            self.record()
        elif any(not is_junk(path.name) for path in self.path.glob("*")):
            raise UserError(f"{self.path} holds other files, and is no run folder. Choose a new --workdir.")
        self.path.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(self.path / ".lock")
        try:
            lock.acquire(blocking=False)
        except filelock.Timeout:
            raise UserError(
                f"{self.path} is in use by another run. Wait for it, or choose another --workdir."
            ) from None
        try:
            yield
        finally:
            lock.release()

    def check_resumable(
        self, fields: Mapping[str, Any], saved: Mapping[str, Any], fingerprints: Mapping[str, str]
    ) -> None:
        """Refuses to mix two experiments in one folder."""
        differences = [
            f"{name} was {saved.get(name)!r} and is now {value!r}"
            for name, value in fields.items()
            if saved.get(name) != value and name not in _FREE_FIELDS and not name.startswith("distributed.")
        ]
        known = self.record()["fingerprints"]
        differences += [f"{name} has changed" for name, value in fingerprints.items() if known[name] != value]
        if differences:
            raise UserError(f"{self.path} holds another run: {'; '.join(differences)}.\nChoose another --workdir.")

    def check_length(self, total_steps: int) -> None:
        planned, done = self.record()["total_steps"], self.steps()[-1]
        if total_steps < done:
            raise UserError(
                f"{self.path} has already taken {done} steps, more than {total_steps}. Choose another --workdir."
            )
        if total_steps != planned:
            log.warning("The run now has %d steps, not %d, so the schedule is recomputed.", total_steps, planned)

    def write_record(self, start: int, **record: Any) -> None:
        """Each launch that takes steps is listed, with the step that it began at and the code that it ran."""
        packages = ("cod-jax", "jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "numpy")
        versions = {"python": platform.python_version(), **{name: metadata.version(name) for name in packages}}
        earlier = [launch for launch in self.record()["launches"] if launch["step"] < start] if start else []
        launches = [*earlier, {"step": start, "versions": versions, "git_commit": _git_commit()}]
        write_json(self.record_file, {"format_version": FORMAT_VERSION, **record, "launches": launches})


def _git_commit() -> str | None:
    """The commit of the checkout that this code runs from, or that it was installed from."""
    checkout = Path(__file__).parents[2]
    if (checkout / ".git").exists():
        with contextlib.suppress(OSError):
            command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
            return subprocess.run(command, cwd=checkout, capture_output=True, text=True).stdout.strip() or None
    origin = json.loads(metadata.distribution("cod-jax").read_text("direct_url.json") or "{}")
    return origin.get("vcs_info", {}).get("commit_id")

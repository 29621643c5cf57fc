"""A run folder: its record, its history and its lock. docs/formats.md describes the format."""

import contextlib
import json
import os
import platform
import re
import shutil
import subprocess
from collections.abc import Iterator, Mapping
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np

from cod_jax.fields import LENGTH_FIELDS, result_fields
from cod_jax.storage.identity import digest, joined
from cod_jax.storage.records import TEXT_OR_NULL, Schema, read_checked, read_record
from cod_jax.storage.replacing import check_folder, refusal
from cod_jax.weight_files import write_weights
from input_pipeline.errors import UserError, log
from input_pipeline.folders import is_junk
from input_pipeline.storage import read_json, write_json

FORMAT_VERSION = 2
TRAINING_PHOTOS = "training_photos.safetensors"
CONTENTS_ITEM, CONTENTS_FILE = "contents", "arrays.json"

_FORMAT_1: Schema = {
    "config/model.name": str,
    "config/image_size": int | list,
    "config/seed": int,
    "fingerprints/data.train": str,
    "fingerprints/pretrained": TEXT_OR_NULL,
    "has_frozen_weights": bool,
    "total_steps": int,
    "training_sets": list,
    "training_images": int,
    "launches": list,
}
_SCHEMAS = {1: _FORMAT_1, 2: {**_FORMAT_1, "checksums/frozen": str, "checksums/training_photos": TEXT_OR_NULL}}

Arrays = Mapping[str, np.ndarray]


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path.expanduser().absolute()
        self.record_file = self.path / "run.json"
        self.history_file = self.path / "history.json"
        self.calibration_file = self.path / "calibration.json"
        self.frozen_file = self.path / "frozen.safetensors"
        self.checkpoints = self.path / "checkpoints"
        self.scores = self.path / "scores"

    def record(self) -> dict[str, Any]:
        return read_record(self.record_file, "train", _SCHEMAS)

    def checksum(self, name: str) -> str | None:
        """That of "frozen" or "training_photos". Format 1 has neither."""
        return self.record().get("checksums", {}).get(name)

    def began_in_format(self) -> int:
        record = self.record()
        return record.get("began_in_format", record["format_version"])

    def history(self) -> list[dict[str, float]]:
        return read_json(self.history_file) if self.history_file.exists() else []

    def write_history(self, rows: list[dict[str, float]]) -> None:
        write_json(self.history_file, rows)

    def frozen(self) -> dict[str, np.ndarray]:
        """The weights that training does not change, by flat name."""
        return read_checked(self.frozen_file, self.checksum("frozen")) if self.record()["has_frozen_weights"] else {}

    def training_photos(self) -> np.ndarray | None:
        checksum = self.checksum("training_photos")
        return read_checked(self.path / TRAINING_PHOTOS, checksum)["photos"] if checksum else None

    def contents(self, step: int) -> dict[str, Any] | None:
        """What a checkpoint's packed arrays hold, with their checksums. None for format 1, which packs nothing."""
        item = self.checkpoints / str(step) / CONTENTS_ITEM
        return read_json(item / CONTENTS_FILE) if item.exists() else None

    def weights_digest(self, step: int) -> str | None:
        """The digest of all the weights at a checkpoint, without reading them. None for format 1."""
        contents, frozen = self.contents(step), self.checksum("frozen")
        return joined([contents["variables"]["checksum"], frozen]) if contents and frozen else None

    def steps(self) -> list[int]:
        """The steps of the whole checkpoints. Orbax gives a folder its plain number only once it is complete."""
        return sorted(int(path.name) for path in self.checkpoints.glob("*") if path.name.isdecimal())

    def check_path(self) -> None:
        """Orbax looks for its own files with the whole path as a glob. Finding none, it saves half a checkpoint."""
        if match := re.search(r"\[[^/]+\]|\*\*", str(self.path)):
            raise UserError(f"Checkpoints cannot be saved in {self.path}, as it has {match[0]} in it. Rename it.")

    def check_usable(self, overwrite: bool) -> None:
        """Refuses a place where no run can be kept, and changes nothing."""
        self.check_path()
        check_folder(self.path, "--workdir")
        if self.record_file.exists():
            self.record()
        elif (names := {path.name for path in self.path.glob("*") if not is_junk(path.name)}) and (
            not overwrite or self.checkpoints.name in names  # Orbax would delete what it takes for its own.
        ):
            raise UserError(f"{self.path} holds other files, and is no run folder. Choose a new --workdir.")
        nearest = next(path for path in (self.path, *self.path.parents) if path.exists())
        if not os.access(nearest, os.W_OK):
            raise UserError(f"Cannot write to {nearest}. Choose another --workdir.", nearest)

    @contextlib.contextmanager
    def locked(self, overwrite: bool = False) -> Iterator[None]:
        """Keeps other runs out. The system frees the lock when its holder dies, however it dies."""
        import filelock

        self.check_usable(overwrite)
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

    def resume_step(self, fields: Mapping[str, Any], fingerprints: Mapping[str, str], overwrite: bool = False) -> int:
        """The step to go on from, or 0 to start afresh. Refuses to mix two experiments in one folder."""
        step, has_scores = max(self.steps(), default=0), any(self.scores.glob("*.json"))
        if not self.record_file.exists() or not (step or has_scores or self.history_file.exists()):
            return 0  # An earlier launch that saved nothing has nothing to lose.
        if differences := self._differences(fields, fingerprints):
            reason = f"holds another run: {'; '.join(differences)}"
        elif has_scores and not step:
            reason = "holds the scores of a run whose checkpoints were removed"
        else:
            return step
        if overwrite:
            return 0
        raise refusal(self.path, reason, "--workdir")

    def _differences(self, fields: Mapping[str, Any], fingerprints: Mapping[str, str]) -> list[str]:
        from cod_jax.config import flat_fields, from_saved  # Loads JAX, which a report may do without.
        from cod_jax.optim.optimizer import kept_schedule

        record = self.record()
        saved = record["config"]
        if saved["model.name"] != fields["model.name"]:
            return [f"model.name was {saved['model.name']!r} and is now {fields['model.name']!r}"]
        saved = flat_fields(from_saved(saved))
        differences = [
            f"{name} was {saved.get(name)!r} and is now {value!r}"
            for name, value in (result_fields(fields) | kept_schedule(fields, saved)).items()
            if saved.get(name) != value and name not in LENGTH_FIELDS
        ]
        known = record["fingerprints"]
        return differences + [f"{name} has changed" for name, value in fingerprints.items() if known.get(name) != value]

    def check_length(self, total_steps: int) -> None:
        planned, done = self.record()["total_steps"], self.steps()[-1]
        if total_steps < done:
            raise UserError(
                f"{self.path} has already taken {done} steps, more than {total_steps}. Choose another --workdir."
            )
        if total_steps != planned:
            log.warning("The run now has %d steps, not %d, so the schedule is recomputed.", total_steps, planned)

    def write_record(self, start: int, *, frozen: Arrays, photos: np.ndarray | None, **record: Any) -> None:
        """Each launch that takes steps is listed, with the step that it began at and the code that it ran.

        This is also the whole migration from format 1: one atomic write of run.json. The old checkpoints stay as they
        are, and are read as they are, until newer ones take their place.
        """
        sketches = {} if photos is None else {"photos": photos}
        packages = ("cod-jax", "jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "numpy")
        versions = {"python": platform.python_version(), **{name: metadata.version(name) for name in packages}}
        earlier = [launch for launch in self.record()["launches"] if launch["step"] < start] if start else []
        record |= {
            "began_in_format": self.began_in_format() if start else FORMAT_VERSION,
            "has_frozen_weights": bool(frozen),
            "checksums": {"frozen": digest(frozen), "training_photos": digest(sketches) if sketches else None},
            "launches": [*earlier, {"step": start, "versions": versions, "git_commit": _git_commit()}],
        }
        # Wherever this is killed, the folder is known as a run's, and any checkpoint in it has the files that it needs.
        if start and sketches:
            write_weights(self.path / TRAINING_PHOTOS, sketches)
        if not start:
            self._clear()
        write_json(self.record_file, {"format_version": FORMAT_VERSION, **record})
        for file, arrays in ((self.frozen_file, frozen), (self.path / TRAINING_PHOTOS, sketches)):
            if arrays and not start:
                write_weights(file, arrays)

    def _clear(self) -> None:
        """Removes an earlier run's weights and curves. Renaming first makes the checkpoints vanish all at once."""
        discarded = self.path / ".discarded"
        shutil.rmtree(discarded, ignore_errors=True)
        with contextlib.suppress(FileNotFoundError):
            self.checkpoints.rename(discarded)
            shutil.rmtree(discarded)
        events = self.path.glob("tensorboard/events.out.tfevents.*")
        for file in (self.history_file, self.frozen_file, self.calibration_file, *events):
            file.unlink(missing_ok=True)


def _git_commit() -> str | None:
    """The commit of the checkout that this code runs from, or that it was installed from."""
    checkout = Path(__file__).parents[2]
    if (checkout / ".git").exists():
        with contextlib.suppress(OSError):
            command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
            return subprocess.run(command, cwd=checkout, capture_output=True, text=True).stdout.strip() or None
    origin = json.loads(metadata.distribution("cod-jax").read_text("direct_url.json") or "{}")
    return origin.get("vcs_info", {}).get("commit_id")

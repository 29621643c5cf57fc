"""What is left of a prediction job, and whether its outputs may be written. Nothing here needs JAX."""

import contextlib
import dataclasses
import functools
import itertools
import json
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from cod_jax.console import track
from cod_jax.inference.findings import Finding
from cod_jax.inference.inputs import Input
from cod_jax.inference.journal import Journal, Seen
from cod_jax.inference.outputs import STILL, Plan
from cod_jax.storage.pictures import check_pictures, inspect_picture, read_origin
from cod_jax.storage.receipts import ReceiptedFile
from cod_jax.storage.replacing import Origin, check_replaceable, objection
from input_pipeline.errors import UserError
from input_pipeline.frames import is_clip
from input_pipeline.image_files import explained, file_digest
from input_pipeline.storage import cache_key

NO_OBJECTS, OBJECTS, THUMBNAIL = range(3)
"""How much of a finding is worked out. Each includes those before it."""

_WITNESSES = 50


@dataclasses.dataclass(eq=False)
class Task:
    """One input of a job.

    Attributes:
        seen: Its content, once that is known.
        start: The first frame that is still to do.
        has_pictures: Whether pictures of its name are there already.
        renews: Whether those were written along with the table or gallery that this job renews. They must agree
            with it, so they are replaced even if the input has changed.
    """

    input: Input
    seen: Seen | None = None
    start: int = 0
    has_pictures: bool = False
    renews: bool = False

    @functools.cached_property
    def is_clip(self) -> bool:
        return self.seen.is_clip if self.seen else is_clip(self.input.path)

    def identified(self) -> Seen:
        """Reads the whole file, the first time. It is stamped before that, so that a change meanwhile shows later."""
        if not self.seen:
            with explained(self.input.path):
                self.seen = Seen(*_size_and_stamp(self.input.path), file_digest(self.input.path), self.is_clip)
        return self.seen


class Job:
    """A plan, for one model. `origin` has no input, and `settings` stands for all else that decides the results."""

    def __init__(self, plan: Plan, journal: Journal, origin: Origin, settings: object, overwrite: bool) -> None:
        self.plan, self.journal, self.overwrite, self._origin = plan, journal, overwrite, origin
        self.tasks = [Task(one) for one in plan.inputs]
        self.detail = THUMBNAIL if plan.gallery else OBJECTS if plan.table or "crop" in plan.kinds else NO_OBJECTS
        shared = (dataclasses.astuple(origin), settings, plan.threshold)
        self._recipes = cache_key(shared), cache_key(shared, plan.every)  # For photos, and for clips.
        self._has_listing = any(path.exists() for path in plan.listings.values())

    def key(self, task: Task) -> str:
        seen = task.identified()
        return self._recipes[seen.is_clip] + seen.digest[:32]

    def origin(self, task: Task, kind: str = "") -> Origin:
        """A still names no model, so every round writes the same bytes, and training finds its cached features."""
        return dataclasses.replace(Origin() if kind == STILL else self._origin, input=task.identified().digest)

    def origin_to_replace(self, task: Task, path: Path, kind: str = "") -> Origin:
        """Whose picture at `path` may give way to the task's."""
        found, own = read_origin(path) if task.renews else None, self.origin(task, kind)
        return dataclasses.replace(own, input=found.origin.input) if found and found.origin else own

    def __iter__(self) -> Iterator[Finding]:
        """The findings so far, from disk."""
        for task in self.tasks:
            if task.seen:
                yield from self.journal.findings(self.key(task), task.input)

    def remaining(self) -> list[Task]:
        """The tasks still to do. Refuses, before any work, if one of the outputs may not be written."""
        sizes, checked = self.journal.sizes_seen(), track(self.tasks, "Checking files", len(self.tasks))
        tasks = [task for task in checked if not self._is_done(task, sizes)]
        for option, path in self.plan.listings.items():
            self.listing(option, path).check()
        if self.plan.kinds or self.plan.is_coco:
            readable = [task for task in tasks if os.access(task.input.path, os.R_OK)]
            checked = track(readable, "Checking outputs", len(readable))
            planned = {path: task for task in checked for path in self._first_pictures(task)}
            roots = map(self.plan.folder, self.plan.kinds)
            check_pictures(planned, lambda path: self.origin_to_replace(planned[path], path), self.overwrite, roots)
        return tasks

    def _first_pictures(self, task: Task) -> list[Path]:
        """Those of its first frame and object, as the rest are not known yet. Its still and clip are checked here."""
        pictures = self.plan.pictures(task.input, 0 if task.is_clip else None)
        existing = [path for path in itertools.chain(*pictures.values()) if path.exists()]
        task.has_pictures, task.renews = bool(existing), self._has_listing and all(map(self.journal.picture, existing))
        if task.is_clip and (clip := self.plan.overlay_clip(task.input)) and os.path.lexists(clip):
            task.renews &= bool(self.journal.picture(clip))
            self.overlay_clip(task, clip).check()

        def objection_to_still(path: Path) -> str:
            return objection(inspect_picture(path), self.origin_to_replace(task, path, STILL))

        for still in pictures.pop(STILL, ()):
            check_replaceable(still, objection_to_still, "--table", self.overwrite)
        return list(itertools.chain(*pictures.values()))

    def _is_done(self, task: Task, sizes: set[int]) -> bool:
        """A file is read only if it was touched, or has the size of one that may have been moved or copied here."""
        path = task.input.path
        try:
            state, known = _size_and_stamp(path), self.journal.seen(path)
            if known and known[:2] == state:
                task.seen = known
            elif state[0] in sizes:
                self.journal.see(path, task.identified())
            else:
                return False
        except (OSError, UserError):  # It is named when its turn comes.
            return False
        key = self.key(task)
        is_done = self.journal.is_finished(key)
        for frame, detail, objects in self.journal.frames(key):
            paths = itertools.chain(*self.plan.pictures(task.input, frame, objects).values())
            if detail < self.detail or not all(self._is_intact(task, path) for path in paths):
                is_done = False
                break
            task.start = (frame or 0) + 1
        if task.is_clip and (clip := self.plan.overlay_clip(task.input)):
            task.start = 0  # An overlay clip is written in one go.
            return is_done and self._is_intact(task, clip)
        return is_done

    def _is_intact(self, task: Task, path: Path) -> bool:
        """Its origin would not tell, since another job may have written it at another threshold."""
        key, stamp, digest = self.journal.picture(path) or (None, None, None)
        with contextlib.suppress(OSError, UserError):
            return key == self.key(task) and (stamp == _stamp(path) or digest == file_digest(path))
        return False

    def record(self, task: Task, finding: Finding | None, pictures: Iterable[Path]) -> None:
        key = self.key(task)
        self.journal.see(task.input.path, task.identified())
        for path in pictures:
            self.journal.add_picture(path, key, _stamp(path), file_digest(path))
        if finding:
            self.journal.add(key, finding, self.detail)
        if finding and finding.frame is None:
            self.journal.finish(key)
        self.journal.save_if_due()

    def overlay_clip(self, task: Task, path: Path) -> ReceiptedFile:
        return ReceiptedFile(path, "--out", self.overwrite, self.origin(task), lambda _: task.renews)

    def listing(self, option: str, path: Path) -> ReceiptedFile:
        """The table or the gallery. Its origin names a few of its files, as witnesses of what it lists."""
        known = [(task.input, task.seen.digest) for task in self.tasks if task.seen]
        witnesses = [(str(one.path), one.name, digest) for one, digest in known[:: 1 + len(known) // _WITNESSES]]
        origin = dataclasses.replace(self._origin, input=json.dumps(witnesses))
        return ReceiptedFile(path, option, self.overwrite, origin, self._continues)

    def _continues(self, earlier: str) -> bool:
        """Whether this is the earlier job, with files added, changed or removed: not a part of it, nor another card."""
        by_name = {name: task for task in self.tasks for name in (task.input.name, str(task.input.path))}
        digests = {task.seen.digest for task in self.tasks if task.seen}
        witnesses, has_one = json.loads(earlier), False
        for path, name, digest in witnesses:
            task = by_name.get(path) or by_name.get(name)
            with contextlib.suppress(UserError):
                is_kept = digest in digests or bool(task and task.identified().digest == digest)
                if not is_kept and path not in by_name and os.path.exists(path):
                    return False
                has_one |= is_kept
        return has_one or not witnesses


def _size_and_stamp(path: Path) -> tuple[int, str]:
    """An edit can keep the size and restore the time of modification, but not the time of change."""
    status = path.stat()
    return status.st_size, f"{status.st_mtime_ns} {status.st_ctime_ns}"


def _stamp(picture: Path) -> str:
    return "{} {}".format(*_size_and_stamp(picture))

"""Predicting for many photos and clips: their pictures, their table and their gallery."""

import contextlib
import functools
import itertools
from collections.abc import Iterable
from typing import NamedTuple

from cod_jax.console import phase, progress_bar
from cod_jax.inference import scenes, tables
from cod_jax.inference.journal import open_journal
from cod_jax.inference.model import Model
from cod_jax.inference.outputs import STILL, Location, Plan, make_plan
from cod_jax.inference.resuming import Job, Task
from cod_jax.storage.clips import ClipWriter
from input_pipeline.errors import UserError, log
from input_pipeline.folders import counted

VERSION = 1
"""Raise it when the results for a photo change, so that no job goes on from those of another release."""


class Summary(NamedTuple):
    """How many photos and frames have results, how many objects they hold, and the errors of the unreadable files."""

    photos: int
    frames: int
    objects: int
    failures: list[UserError]


def predict(
    model: Model,
    *inputs: Location,
    out: Location | None = None,
    table: Location | None = None,
    gallery: Location | None = None,
    threshold: float = 0.5,
    every: float | None = None,
    overlay: bool = False,
    cutout: bool = False,
    binary: bool = False,
    edge: bool = False,
    crop: bool = False,
    flip: bool = False,
    search: str | None = None,
    batch_size: int | None = None,
    overwrite: bool = False,
) -> None:
    """Writes masks, a table or a gallery for photos, clips, or folders of them. The options are those of `cod predict`.

    If any file cannot be read, the rest are written, and then an error names it.
    """
    extras = {"overlay": overlay, "cutout": cutout, "binary": binary, "edge": edge, "crop": crop}
    plan = make_plan(inputs, out, (kind for kind in extras if extras[kind]), table, gallery, threshold, every)
    if failures := write_predictions(model.searching(search), plan, flip, batch_size, overwrite).failures:
        raise UserError("\n".join(map(str, failures)), *(path for failure in failures for path in failure.paths))


@phase("Predicting")
def write_predictions(model: Model, plan: Plan, flip: bool, batch_size: int | None, overwrite: bool) -> Summary:
    """Does what is left of the plan, and then writes the whole table and gallery."""
    calibration = model.saved.calibration
    if plan.listings and not calibration:
        log.warning("This model was not calibrated, so presence and confidence are left empty.")
    settings = (VERSION, model.precision, calibration and calibration.to_record())
    with open_journal(plan) as journal:
        job = Job(plan, journal, model.origin("", flip), settings, overwrite)
        tasks = job.remaining()
        if done := len(job.tasks) - len(tasks):
            log.info("Already done: %s of %s.", f"{done:,}", counted(len(job.tasks), "file"))
        is_one_photo = len(job.tasks) == 1 and not job.tasks[0].is_clip
        failures = _do(job, tasks, model, flip, 1 if is_one_photo else batch_size)
        keys = [job.key(task) for task in job.tasks if task.seen]
        if plan.listings:
            _write_listings(job)
            journal.keep_only(keys)
        photos = frames = objects = 0
        for frame, _, count in itertools.chain.from_iterable(map(journal.frames, keys)):
            photos, frames, objects = photos + (frame is None), frames + (frame is not None), objects + count
    return Summary(photos, frames, objects, failures)


def _do(job: Job, tasks: list[Task], model: Model, flip: bool, batch_size: int | None) -> list[UserError]:
    work, has_edge = functools.partial(scenes.work, job), "edge" in job.plan.kinds
    # A picture that names no model is judged beside its replacement. Those go first, so that a refusal mixes nothing.
    turns = ([task for task in tasks if task.has_pictures == again] for again in (True, False))
    outcomes = itertools.chain.from_iterable(
        model.map(work, scenes.scenes_of(turn, job.plan.every), scenes.bytes_of, flip, has_edge, batch_size)
        for turn in turns
    )
    failures = []
    with progress_bar() as bar:
        row = bar.add_task("Predicting", total=len(job.tasks), completed=len(job.tasks) - len(tasks))

        def shown(outcome: scenes.Outcome) -> scenes.Outcome:
            frame = outcome.finding and outcome.finding.frame
            bar.update(row, description=f"Predicting frame {frame:,} of a clip" if frame else "Predicting")
            return outcome

        for task, own in itertools.groupby(map(shown, outcomes), lambda outcome: outcome.task):
            failures.append(_record(job, task, own))
            bar.advance(row)
    return list(filter(None, failures))


def _record(job: Job, task: Task, outcomes: Iterable[scenes.Outcome]) -> UserError | None:
    """Takes one input's outcomes, and returns its error. A clip cut short keeps its frames, but is not done."""
    path, clip, error = job.plan.overlay_clip(task.input), None, None
    with contextlib.ExitStack() as stack:
        for _, finding, written, overlay, error in outcomes:  # noqa: B007  # The last one's is the input's.
            if finding:
                job.record(task, finding, written)
            if finding and path and overlay is not None:
                if not clip:
                    temporary = stack.enter_context(job.overlay_clip(task, path).writing())
                    clip = stack.enter_context(ClipWriter(temporary))
                clip.add(overlay, finding.time if isinstance(finding.time, float) else None)
    if task.is_clip and task.seen:
        job.record(task, None, [path] if clip and path else [])
        if not error:
            job.journal.finish(job.key(task))
    return error


def _write_listings(job: Job) -> None:
    plan = job.plan
    for option, path in plan.listings.items():
        with phase(f"Writing {path}"), job.listing(option, path).writing() as temporary:
            if option == "--gallery":
                from cod_jax.inference.gallery import write_gallery

                write_gallery(temporary, job, plan.threshold)
            elif plan.is_coco:
                tables.write_coco(temporary, job, plan.root, plan.folder(STILL).name)
            else:
                tables.write_csv(temporary, job, all(one.name.isascii() for one in plan.inputs))

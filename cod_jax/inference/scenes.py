"""All the work on one photo or frame: its objects, and its pictures. Several threads do this at once."""

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from cod_jax.inference import pictures
from cod_jax.inference.findings import Find, Finding
from cod_jax.inference.objects import FoundObject, detection
from cod_jax.inference.outputs import STILL
from cod_jax.inference.photos import bytes_to_predict, read_first_frame, taken_at
from cod_jax.inference.resuming import THUMBNAIL, Job, Task
from cod_jax.inference.search import Search
from cod_jax.inference.thumbnails import thumbnail
from cod_jax.storage.pictures import JPEG_QUALITY, inspect_picture, write_picture
from cod_jax.storage.replacing import Ours
from input_pipeline.coco_files import mark_frames_folder
from input_pipeline.errors import UserError
from input_pipeline.frame_times import Frame
from input_pipeline.frames import read_frames
from input_pipeline.images import Photo
from input_pipeline.preprocessing import quantise

_STILL_QUALITY = 95  # A model is trained on them.


class Scene(NamedTuple):
    """A clip's frame, or a photo that is yet to be read."""

    task: Task
    frame: Frame | None = None


class Outcome(NamedTuple):
    """What became of a scene. One with no finding marks the end of a clip, or has an error."""

    task: Task
    finding: Finding | None = None
    written: tuple[Path, ...] = ()
    overlay: np.ndarray | None = None
    error: UserError | None = None


def scenes_of(tasks: Iterable[Task], every: float | None) -> Iterator[Scene | Outcome]:
    """A clip is decoded as its frames are asked for."""
    for task in tasks:
        if not task.is_clip:
            yield Scene(task)
            continue
        try:
            task.identified()
            yield from (Scene(task, frame) for frame in read_frames(task.input.path, every, task.start))
            yield Outcome(task)
        except UserError as error:
            yield _failure(task, error)


def bytes_of(scene: Scene | Outcome) -> int:
    if isinstance(scene, Outcome):
        return 0
    return bytes_to_predict(scene.frame.rgb if scene.frame else scene.task.input.path)


def _failure(task: Task, error: UserError) -> Outcome:
    return Outcome(task, error=UserError(str(error), *error.paths))  # Without its traceback, which holds the pixels.


def work(job: Job, scene: Scene | Outcome, search: Search) -> Outcome:
    if isinstance(scene, Outcome):
        return scene
    (task, frame), plan = scene, job.plan
    try:
        task.identified()
        photo = Photo(frame.rgb, None, None, 1) if frame else read_first_frame(task.input.path)
    except UserError as error:
        return _failure(task, error)
    output = search(photo.rgb)
    found = detection(output, search.calibration, plan.threshold) if job.detail else None
    objects = found.objects if found else []

    probability = functools.cache(lambda: found.probability if found else output.probability())
    mask = functools.cache(lambda: quantise(probability()))
    makers: dict[str, Callable[[int], np.ndarray]] = {
        "mask": lambda _: mask(),
        "binary": lambda _: pictures.binary(mask(), plan.threshold),
        "overlay": lambda _: pictures.overlay(photo.rgb, mask(), photo.alpha, threshold=plan.threshold),
        "cutout": lambda _: pictures.cutout(photo.rgb, mask(), photo.alpha),
        "edge": lambda _: quantise(output.probability("edge")),
        "crop": lambda number: pictures.crop(photo.rgb, objects[number], photo.alpha),
        STILL: lambda _: photo.rgb,
    }
    index = frame.index if frame else None
    paths = plan.pictures(task.input, index, len(objects))
    if STILL in paths:
        mark_frames_folder(plan.folder(STILL))
    for kind, own in paths.items():
        profile = photo.icc_profile if kind in ("overlay", "cutout", "crop") else None
        quality = _STILL_QUALITY if kind == STILL else JPEG_QUALITY
        for number, path in enumerate(own):
            may_replace = job.overwrite or (task.renews and _is_replaceable(job, task, path, kind))
            write_picture(path, makers[kind](number), job.origin(task, kind), may_replace, profile, quality)
    if "crop" in paths:
        _remove_crops_after(job, task, index, len(objects))

    finding = Finding(
        task.input.name,
        task.input.path,
        index,
        _rounded(frame.seconds, 3) if frame else taken_at(task.input.path) if found else None,
        photo.rgb.shape[1],
        photo.rgb.shape[0],
        _rounded(found.presence, 4) if found else None,
        tuple(map(_find, objects)),
        thumbnail(photo.rgb, found) if found and job.detail == THUMBNAIL else b"",
    )
    has_overlay = frame and "overlay" in plan.kinds
    overlay = pictures.overlay(photo.rgb, mask(), None, pictures.CLIP_SIDE, plan.threshold) if has_overlay else None
    return Outcome(task, finding, tuple(itertools.chain(*paths.values())), overlay)


def _find(one: FoundObject) -> Find:
    """Its polygons are smoothed by a hundredth of its size, which leaves few enough corners to correct by hand."""
    pieces = [piece.astype(np.int32) for piece in one.outline]
    smoothed = (cv2.approxPolyDP(piece, math.sqrt(cv2.contourArea(piece)) / 100, True) for piece in pieces)
    polygons = [piece.ravel().tolist() for piece in smoothed if len(piece) >= 3]
    return Find(_rounded(one.confidence, 4), one.x, one.y, one.width, one.height, one.area, polygons)


def _rounded(value: float | None, digits: int) -> float | None:
    return None if value is None else round(value, digits)


def _is_replaceable(job: Job, task: Task, path: Path, kind: str) -> bool:
    return inspect_picture(path) == Ours(job.origin_to_replace(task, path, kind))


def _remove_crops_after(job: Job, task: Task, frame: int | None, count: int) -> None:
    """Those of objects that an earlier run found, and this one did not."""
    for number in itertools.count(count + 1):
        path = job.plan.pictures(task.input, frame, number)["crop"][-1]
        found = inspect_picture(path)
        if not found:
            return
        if _is_replaceable(job, task, path, "crop") or (job.overwrite and not found.edited):
            path.unlink()

"""Writing masks, and pictures made from them, for many photos."""

import functools
import itertools
import os
from collections.abc import Callable, Iterator

import numpy as np

from cod_jax.console import track
from cod_jax.inference import pictures
from cod_jax.inference.model import Model
from cod_jax.inference.outputs import Plan, make_plan
from cod_jax.inference.photos import bytes_to_predict, read_first_frame
from cod_jax.inference.search import Search
from cod_jax.storage.pictures import check_pictures, write_picture
from cod_jax.storage.replacing import Origin
from input_pipeline.errors import UserError
from input_pipeline.images import content_id
from input_pipeline.preprocessing import quantise


def predict(
    model: Model,
    *inputs: str | os.PathLike[str],
    out: str | os.PathLike[str],
    overlay: bool = False,
    cutout: bool = False,
    binary: bool = False,
    edge: bool = False,
    flip: bool = False,
    search: str | None = None,
    batch_size: int | None = None,
    overwrite: bool = False,
) -> None:
    """Writes the masks of photos, or of folders of them, to `out`. The options are those of `cod predict`.

    If any photo cannot be read, the rest are written, and then an error names it.
    """
    extras = {"overlay": overlay, "cutout": cutout, "binary": binary, "edge": edge}
    plan = make_plan(inputs, out, (kind for kind, is_wanted in extras.items() if is_wanted))
    if failures := write_predictions(model.searching(search), plan, flip, batch_size, overwrite):
        raise UserError("\n".join(map(str, failures)), *(path for failure in failures for path in failure.paths))


def write_predictions(model: Model, plan: Plan, flip: bool, batch_size: int | None, overwrite: bool) -> list[UserError]:
    """Writes each kind of picture for each photo, and returns the errors of the photos that could not be read."""

    @functools.cache
    def origin(key: str) -> Origin:
        return model.origin(content_id(plan.photos[key]), flip)

    def write(key: str, search: Search) -> UserError | None:
        try:
            photo = read_first_frame(plan.photos[key])
        except UserError as error:
            return UserError(str(error), *error.paths)  # Without its traceback, which holds the decoded pixels.
        output = search(photo.rgb)
        mask = quantise(output.probability())
        makers: dict[str, Callable[[], np.ndarray]] = {
            "mask": lambda: mask,
            "binary": lambda: pictures.binary(mask),
            "overlay": lambda: pictures.overlay(photo.rgb, mask, photo.alpha),
            "cutout": lambda: pictures.cutout(photo.rgb, mask, photo.alpha),
            "edge": lambda: quantise(output.probability("edge")),
        }
        for kind in plan.kinds:
            profile = photo.icc_profile if kind in ("overlay", "cutout") else None
            write_picture(plan.path(key, kind), makers[kind](), origin(key), overwrite, profile)
        return None

    def write_all(keys: list[str]) -> Iterator[UserError | None]:
        size = 1 if len(plan.photos) == 1 else batch_size
        return model.map(write, keys, lambda key: bytes_to_predict(plan.photos[key]), flip, "edge" in plan.kinds, size)

    readable = [key for key, path in plan.photos.items() if os.access(path, os.R_OK)]
    key_of = {plan.path(key, kind): key for key in readable for kind in plan.kinds}
    check_pictures(key_of, lambda path: origin(key_of[path]), overwrite, map(plan.folder, plan.kinds))
    # A picture that names no model is judged beside its replacement. Those go first, so that a refusal mixes nothing.
    again = {key for path, key in key_of.items() if path.exists()}
    turns = ([key for key in plan.photos if key in again], [key for key in plan.photos if key not in again])
    results = itertools.chain.from_iterable(map(write_all, turns))
    return [failure for failure in track(results, "Predicting", len(plan.photos)) if failure]

"""Writing masks, and pictures made from them, for many photos."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from cod_jax.console import track
from cod_jax.inference import pictures
from cod_jax.inference.model import Model, Output
from cod_jax.inference.outputs import SOFTWARE, output_path
from input_pipeline.errors import UserError
from input_pipeline.images import read_image, write_png
from input_pipeline.parallel import thread_map
from input_pipeline.preprocessing import quantise
from input_pipeline.storage import replacing


def write_predictions(
    model: Model, photos: Mapping[str, Path], out: Path, kinds: Sequence[str], flip: bool, batch_size: int | None
) -> list[UserError]:
    """Writes each kind of picture for each photo, and returns the errors of the photos that could not be read."""
    failures = []

    def read(key: str) -> tuple[str, np.ndarray] | UserError:
        try:
            return key, read_image(photos[key])
        except UserError as error:
            return error

    def readable() -> Iterator[tuple[str, np.ndarray]]:
        for result in thread_map(read, photos):
            if isinstance(result, UserError):
                failures.append(result)
            else:
                yield result

    def write(result: tuple[tuple[str, np.ndarray], Output]) -> None:
        (key, image), output = result
        mask = quantise(output.probability())
        makers = {
            "mask": lambda: mask,
            "binary": lambda: pictures.binary(mask),
            "overlay": lambda: pictures.overlay(image, mask),
            "cutout": lambda: pictures.cutout(image, mask),
            "edge": lambda: quantise(output.probability("edge")),
        }
        for kind in kinds:
            path = output_path(out, key, kind)
            path.parent.mkdir(parents=True, exist_ok=True)
            with replacing(path, durable=False) as temporary:
                write_png(temporary, makers[kind](), software=SOFTWARE)

    batch_size = 1 if len(photos) == 1 else batch_size
    outputs = model.run(readable(), lambda item: item[1], flip, "edge" in kinds, batch_size)
    for _ in track(thread_map(write, outputs), "Predicting", len(photos)):
        pass
    return failures

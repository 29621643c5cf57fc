"""Writing masks, and pictures made from them, for many photos."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from cod_jax.console import track
from cod_jax.inference import pictures
from cod_jax.inference.model import Model
from cod_jax.inference.outputs import SOFTWARE, output_path
from cod_jax.inference.search import Search
from input_pipeline.errors import UserError
from input_pipeline.images import read_image, write_png
from input_pipeline.preprocessing import quantise
from input_pipeline.storage import replacing


def write_predictions(
    model: Model, photos: Mapping[str, Path], out: Path, kinds: Sequence[str], flip: bool, batch_size: int | None
) -> list[UserError]:
    """Writes each kind of picture for each photo, and returns the errors of the photos that could not be read."""

    def write(key: str, search: Search) -> UserError | None:
        try:
            image = read_image(photos[key])
        except UserError as error:
            return error
        output = search(image)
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
        return None

    batch_size = 1 if len(photos) == 1 else batch_size
    results = model.map(write, photos, lambda key: 0, flip, "edge" in kinds, batch_size)
    return [failure for failure in track(results, "Predicting", len(photos)) if failure]

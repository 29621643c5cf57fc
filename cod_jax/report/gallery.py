"""The example images of a dataset: photo, truth, each method's mask, and a model's inner maps."""

from __future__ import annotations

import dataclasses
import difflib
from collections.abc import Iterator, Sequence
from pathlib import PurePath
from typing import TYPE_CHECKING

import cv2
import numpy as np

from cod_jax.metrics import score_image
from cod_jax.report.datasets import ImageId
from cod_jax.report.methods import Benchmark, Method
from cod_jax.report.notes import Notes
from cod_jax.report.sheet_sources import example_loader, files_of, source_paths
from cod_jax.report.statistics import HEADLINE, score_array
from input_pipeline.errors import UserError
from input_pipeline.images import read_prediction
from input_pipeline.preprocessing import quantise

if TYPE_CHECKING:
    from cod_jax.inference.model import Model

_THUMBNAIL_SIDE = 320
_GATES_SHOWN = 3
_DRIFT = 0.02  # In S. More than another device or dtype explains.


@dataclasses.dataclass(frozen=True)
class Tile:
    """A small uint8 picture, grey or RGB."""

    pixels: np.ndarray
    caption: str = ""


@dataclasses.dataclass
class Example:
    image: ImageId
    verdict: str
    photo: np.ndarray | None
    truth: np.ndarray
    masks: dict[Method, Tile] = dataclasses.field(default_factory=dict)
    inner: dict[tuple[Method, str], Tile] = dataclasses.field(default_factory=dict)


def find_images(names: Sequence[str], benchmarks: Sequence[Benchmark]) -> dict[Benchmark, list[ImageId]]:
    """Each dataset's images of these names, in order. A name may have its file's suffix, and `DATASET/` before it."""
    if not names:
        return {}
    known: dict[str, list[tuple[Benchmark, ImageId]]] = {}
    for benchmark in benchmarks:
        for image in benchmark.shared_images(*benchmark.methods):
            for name in (image[0], f"{benchmark.name}/{image[0]}"):
                known.setdefault(name, []).append((benchmark, image))
    found: dict[Benchmark, list[ImageId]] = {benchmark: [] for benchmark in benchmarks}
    for name in names:
        if not (matches := known.get(name) or known.get(name.removesuffix(PurePath(name).suffix))):
            hint = "".join(f" Did you mean {near}?" for near in difflib.get_close_matches(name, known, n=1))
            raise UserError(f"--image={name} is no image with an object that all its dataset's methods have.{hint}")
        for benchmark, image in matches:
            found[benchmark].append(image)
    return found


class Gallery:
    """The `named` images, or else the `count` best and worst. A method with several seeds is shown by its first.

    Attributes:
        judge: The method whose S-measure ranked the images, unless they were named.
    """

    def __init__(self, benchmark: Benchmark, count: int, notes: Notes, named: Sequence[ImageId] | None = None) -> None:
        self.benchmark, self._notes = benchmark, notes
        self.judge = benchmark.methods[0] if named is None else None
        self.examples = self._load(self._choose(self.judge, count) if self.judge else dict.fromkeys(named or (), ""))

    def _choose(self, judge: Method, count: int) -> dict[ImageId, str]:
        images = self.benchmark.shared_images(*self.benchmark.methods)
        if not images or not count:
            return {}
        scores = score_array(self.benchmark, judge, images)[..., HEADLINE.index("s_measure")].mean(1)
        ranked = [images[index] for index in np.argsort(-scores, kind="stable")]
        best = ranked[: min(count, (len(ranked) + 1) // 2)]
        return dict.fromkeys(best, "Best") | dict.fromkeys(ranked[len(best) :][::-1][:count], "Worst")

    def _load(self, chosen: dict[ImageId, str]) -> list[Example]:
        """From the first sheet whose files are still there. Masks without photos are better than nothing."""
        if not chosen:
            return []
        name = self.benchmark.name
        sheets = [sheet for method in self.benchmark.methods for sheet in method.sheets(name)]
        problems: list[Exception] = []
        for with_photos in (True, False):
            for sheet in sheets:
                try:
                    load = example_loader(sheet, with_photos)
                    examples = [Example(image, verdict, *load(image[0])) for image, verdict in chosen.items()]
                except (UserError, OSError) as error:
                    problems.append(error)
                    continue
                if not with_photos:
                    self._notes.add(
                        f"No photos among the examples of {name}.", *source_paths(sheets), cause=problems[0]
                    )
                return examples
        self._notes.add(f"No examples for {name}: its masks cannot be read.", *source_paths(sheets), cause=problems[-1])
        return []

    def add_saved_maps(self, method: Method) -> None:
        if not self.examples:
            return
        sheet = method.sheets(self.benchmark.name)[0]
        try:
            files = files_of(sheet, "predictions")
            for example in self.examples:
                levels, ones = read_prediction(files(example.image[0])[0])
                is_binary = "ones" in sheet.sources
                self._add_mask(example, method, ones * np.uint8(255) if is_binary and ones is not None else levels)
        except (UserError, OSError) as error:
            self._notes.add(
                f"No masks of {method.name} among the examples of {self.benchmark.name}.",
                *source_paths([sheet]),
                cause=error,
            )

    def add_predictions(self, method: Method, model: Model) -> None:
        for example in self.examples:
            if example.photo is not None:
                maps = model.maps(example.photo)
                self._add_mask(example, method, quantise(maps.pop("mask")))
                if "edge" in maps:
                    example.inner[method, "edge"] = Tile(_thumbnail(quantise(maps.pop("edge"))))
                for name in _spread_over(list(maps)):
                    example.inner[method, name] = _heat_map(maps[name])

    def _add_mask(self, example: Example, method: Method, mask: np.ndarray) -> None:
        """The caption is the score of the very picture above it."""
        shown = score_image(mask, example.truth).scores.get("s_measure", 0.0)
        if abs(shown - self.benchmark.rows[method][0][example.image]["s_measure"]) > _DRIFT:
            self._notes.add(
                f"The masks shown for {method.name} on {self.benchmark.name} are not those that were scored. "
                "The scores came from another checkpoint, --flip or --size, or the files have changed since."
            )
        example.masks[method] = Tile(_thumbnail(mask), f"S {shown:.3f}")

    def columns(self, inner: bool) -> Iterator[tuple[str, list[Tile | None]]]:
        """Each column's heading and tiles: the photo, the truth and the masks, or if `inner`, the inner maps."""
        examples = self.examples
        if inner:
            for method, name in dict.fromkeys(key for example in examples for key in example.inner):
                yield f"{method.name}: {name}", [example.inner.get((method, name)) for example in examples]
            return
        if photos := [Tile(_thumbnail(example.photo)) for example in examples if example.photo is not None]:
            yield "Photo", [*photos]
        yield "Truth", [Tile(_thumbnail(example.truth * np.uint8(255))) for example in examples]
        for method in self.benchmark.methods:
            if any(method in example.masks for example in examples):
                yield method.name, [example.masks.get(method) for example in examples]


def _spread_over(names: list[str]) -> list[str]:
    """The first, the middle and the last of a model's gates, of which it may have dozens."""
    count = min(len(names), _GATES_SHOWN)
    return [names[round(position)] for position in np.linspace(0, len(names) - 1, count)]


def _heat_map(values: np.ndarray) -> Tile:
    """Stretched, since a gate often varies little. The caption keeps the true range."""
    low, high = float(values.min()), float(values.max())
    levels = _thumbnail(quantise((values - low) / max(high - low, 1e-6)))
    return Tile(cv2.applyColorMap(levels, cv2.COLORMAP_INFERNO)[..., ::-1], f"{low:.2f} to {high:.2f}")


def _thumbnail(pixels: np.ndarray) -> np.ndarray:
    scale = min(1, _THUMBNAIL_SIDE / max(pixels.shape[:2]))
    size = [max(1, round(side * scale)) for side in pixels.shape[1::-1]]
    return cv2.resize(pixels, size, interpolation=cv2.INTER_AREA)

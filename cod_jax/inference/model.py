"""A trained model, from photos to probabilities."""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NoReturn, TypeVar

import jax
import numpy as np
from ml_collections import ConfigDict

from cod_jax import runtime
from cod_jax.backbones import BACKBONES
from cod_jax.config import flat_fields, preprocessing_of
from cod_jax.fields import SEARCHES
from cod_jax.inference import inspection
from cod_jax.inference.batching import BATCHES_IN_FLIGHT, Batcher
from cod_jax.inference.compiled import CompiledNetwork, default_batch_size
from cod_jax.inference.forks import HOW_TO_USE_PROCESSES, refuse_forked_process
from cod_jax.inference.objects import THRESHOLD, Detection, detection
from cod_jax.inference.output import Output, resized
from cod_jax.inference.photos import BYTES_PER_PIXEL, bytes_to_predict, each_image, read_first_frame
from cod_jax.inference.search import Search
from cod_jax.inference.traces import PACKAGES
from cod_jax.spec import find_spec
from cod_jax.storage.replacing import Origin
from cod_jax.storage.saved_model import SavedModel
from cod_jax.trees import Tree
from input_pipeline.errors import UserError
from input_pipeline.images import Source
from input_pipeline.parallel import thread_map
from input_pipeline.settings import Rule

INT8 = "int8"
"""As a dtype it is "auto", with int8 in the dense layers that would take a CPU's bfloat16 products."""

T = TypeVar("T")
R = TypeVar("R")


class Model:
    """What `cod_jax.load` returns.

    Attributes:
        config: The config that it was trained with.
        variables: Its Flax variables, as NumPy arrays.
        source: Where it was loaded from.
        checkpoint: The checkpoint that was asked for: "best", "last" or a step.
        saved: What its files say of it, such as what it was trained on.
        precision: The `dtype` that it was loaded with, which is "int8" for a shipped model under "auto".
        preprocessing: How a photo becomes the network's input, at the size that was asked for.
        search: How it searches a photo: "once", "auto" or "thorough".
    """

    def __init__(
        self,
        config: ConfigDict,
        variables: Tree,
        source: str = "",
        dtype: str = "auto",
        *,
        size: tuple[int, int] | None = None,
        checkpoint: str = "best",
        saved: SavedModel | None = None,
    ) -> None:
        runtime.prepare_process()
        self.config, self.variables, self.source = config, variables, source
        self.checkpoint = checkpoint
        self.saved = saved or SavedModel(source, config, variables, None, {})
        self.precision = dtype
        dtype, quantised = ("auto", True) if dtype == INT8 else (dtype, False)
        self.dtype = runtime.compute_dtype(dtype)
        self.preprocessing = preprocessing_of(config)
        if size:
            self.preprocessing = dataclasses.replace(self.preprocessing, size=size)
        self.network = find_spec(config.model.name).network(config, self.dtype)
        shape, settings = self.preprocessing.shape, flat_fields(config) if _is_built_in(config) else None
        self._compiled = CompiledNetwork(self.network, variables, shape, dtype, source, quantised, settings)
        self.search = config.search

    def __reduce__(self) -> NoReturn:
        raise UserError(f"A loaded model cannot be sent to another process. {HOW_TO_USE_PROCESSES}")

    @property
    def identity(self) -> str:
        """A digest of its weights and architecture, which is the same wherever they lie."""
        return self.saved.identity

    @property
    def size(self) -> str:
        """The height and width of the network's input, as `--size` takes them."""
        return "{}x{}".format(*self.preprocessing.shape)

    def origin(self, content: str, flip: bool = False) -> Origin:
        """What a file records of its result for the photo or dataset that has this digest."""
        is_resized = self.preprocessing.shape != preprocessing_of(self.config).shape
        is_own_search = self.search == self.config.search
        setting = ["flip"] * flip + [f"size={self.size}"] * is_resized + [f"search={self.search}"] * (not is_own_search)
        return Origin(self.identity, " ".join(setting), content)

    def searching(self, search: str | None) -> "Model":
        """The same model with another way of searching, or with its own if that is None. They share all else."""
        if search is None:
            return self
        Rule(choices=SEARCHES).check("search", search)
        other = object.__new__(Model)
        vars(other).update(vars(self), search=search)
        return other

    def calibrated(self, logits: Any) -> Any:
        """The network's logits for the mask, under the fitted bias and gain."""
        return self.saved.calibration.apply(logits) if self.saved.calibration else logits

    def _search(self, batcher: Batcher, flip: bool) -> Search:
        return Search(self.preprocessing, batcher.logits, flip, self.search, self.saved.calibration)

    def predict(self, image: Source, flip: bool = False, search: str | None = None) -> np.ndarray:
        """The float32 (H, W) probability of the object, for a path, PIL image or array.

        `flip` averages the logits with those of the mirrored photo. `search` takes the place of the model's own.
        """
        return self.searching(search)._search_one(image, flip).probability()

    def detect(self, image: Source, flip: bool = False, search: str | None = None, threshold: float = 0.5) -> Detection:
        """That probability map, the objects that it marks at `threshold`, and how sure the model is of them."""
        THRESHOLD.check("threshold", threshold)
        return detection(self.searching(search)._search_one(image, flip), self.saved.calibration, threshold)

    def _search_one(self, image: Source, flip: bool) -> Output:
        refuse_forked_process()
        batcher = Batcher(self._compiled, 1)
        with batcher.working():
            return self._search(batcher, flip)(read_first_frame(image).rgb)

    def predict_many(
        self, images: Iterable[Source], flip: bool = False, search: str | None = None
    ) -> Iterator[np.ndarray]:
        """`predict` for each image in turn, batched, with reading and prediction overlapped.

        `images` is a list, a generator, or an array of images along its first axis.
        """

        def predict(image: Source, search: Search) -> np.ndarray:
            return search(read_first_frame(image).rgb).probability()

        return self.searching(search).map(predict, each_image(images), bytes_to_predict, flip)

    def map(
        self,
        work: Callable[[T, Search], R],
        items: Iterable[T],
        bytes_of: Callable[[T], int],
        flip: bool = False,
        edge: bool = False,
        batch_size: int | None = None,
    ) -> Iterator[R]:
        """`work(item, search)` for each item, in order, on all cores and with the network's inputs batched.

        `work` does everything for one photo: it reads it, calls `search` on it, and uses the result. So the photos
        in memory are only those that `thread_map` admits, given the `bytes_of` each.
        """
        refuse_forked_process()
        if batch_size is None:
            batch_size = default_batch_size()
        elif batch_size < 1:
            raise UserError(f"batch_size is {batch_size}, but must be at least 1.")
        batcher = Batcher(functools.partial(self._compiled, edge=edge), batch_size)
        search = self._search(batcher, flip)

        def process(item: T) -> R:
            with batcher.working():
                return work(item, search)

        views = BYTES_PER_PIXEL * math.prod(self.preprocessing.shape[:2])  # Its inputs and their logits.
        return thread_map(process, items, lambda item: bytes_of(item) + views, waiting=BATCHES_IN_FLIGHT * batch_size)

    def logits(self, images: np.ndarray) -> np.ndarray:
        """Preprocessed uint8 (N, H, W, C) inputs -> float32 (N, H, W) logits of the mask, one input at a time."""
        refuse_forked_process()
        return self.calibrated(np.concatenate([self._compiled(image[None])["mask"] for image in images]))

    def maps(self, image: Source) -> dict[str, np.ndarray]:
        """Float32 (H, W) maps in [0, 1], from one look: "mask", "edge" if it has one, and its spatial attention."""
        refuse_forked_process()
        photo = read_first_frame(image).rgb
        logits, gates = jax.device_get(self._inspect(self._compiled.folded, self.preprocessing.image(photo)[None]))
        logits["mask"] = self.calibrated(logits["mask"])
        logits, gates = jax.tree.map(lambda x: self.preprocessing.unpadded(x[0], photo.shape), (logits, gates))
        probabilities = {name: Output(logits, photo.shape).probability(name) for name in logits}
        return probabilities | {name: resized(gate, photo.shape) for name, gate in gates.items()}

    @functools.cached_property
    def _inspect(self) -> Callable[..., Any]:
        return inspection.inspector(self.network, self.dtype, self._compiled.rounded)

    def cost(self) -> dict[str, float]:
        """The number of parameters, and XLA's count of floating-point operations for one image."""
        return inspection.cost(self.network, self.variables, self.preprocessing.shape)


def _is_built_in(config: ConfigDict) -> bool:
    """Whether all of the network's code is ours."""
    spec = find_spec(config.model.name)
    has_our_backbone = config.model.get("backbone") in (None, *BACKBONES.built_in)
    return has_our_backbone and getattr(spec.network, "__module__", "").partition(".")[0] in PACKAGES

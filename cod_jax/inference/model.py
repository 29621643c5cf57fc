"""A trained model, from photos to probabilities."""

import collections
import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from ml_collections import ConfigDict

from cod_jax import runtime, trees
from cod_jax.config import preprocessing_of
from cod_jax.inference.folding import fold
from cod_jax.layers import resize_logits
from cod_jax.layers.modules import ATTENTION
from cod_jax.layers.target import compiler_options, tracing_for
from cod_jax.sharding import batch_sharding, data_mesh, replicated
from cod_jax.spec import find_spec
from cod_jax.trees import Tree
from input_pipeline.errors import UserError
from input_pipeline.images import Source, read_image
from input_pipeline.parallel import thread_map
from input_pipeline.preprocessing import Preprocessing

T = TypeVar("T")

IMAGES_PER_ACCELERATOR = 8


@dataclasses.dataclass(frozen=True)
class Output:
    """One photo's logits, at the network's size. Restoring them is left to the caller's thread."""

    logits: dict[str, np.ndarray]
    image_shape: tuple[int, ...]
    preprocessing: Preprocessing

    def probability(self, name: str = "mask") -> np.ndarray:
        return self.preprocessing.probability(self.logits[name], self.image_shape)


class Model:
    """What `cod_jax.load` returns.

    Attributes:
        config: The config that it was trained with.
        variables: Its Flax variables, as NumPy arrays.
        source: Where it was loaded from.
        checkpoint: The checkpoint that was asked for: "best", "last" or a step.
        training: What is known of its training: "step", "training_images" and "training_sets".
    """

    def __init__(
        self,
        config: ConfigDict,
        variables: Tree,
        source: str = "",
        dtype: str = "auto",
        checkpoint: str = "best",
        training: dict[str, Any] | None = None,
    ) -> None:
        runtime.prepare_process()
        self.config, self.variables, self.source = config, variables, source
        self.checkpoint, self.training = checkpoint, training or {}
        self.preprocessing = preprocessing_of(config)
        self.network = find_spec(config.model.name).network(config, runtime.compute_dtype(dtype))
        self._forward = jax.jit(self._logits, static_argnums=2, compiler_options=compiler_options())
        self._placed: dict[int, Tree] = {}

    @functools.cached_property
    def _folded(self) -> Tree:
        return fold(self.network, self.variables, self.preprocessing.shape)

    def _logits(self, variables: Tree, images: jax.Array, edge: bool) -> dict[str, jax.Array]:
        predictions: Any = self.network.apply(variables, images, False)
        if edge and predictions.edge is None:
            raise UserError(f"{self.source} predicts no edge map. Only ME2FNet does, and only with model.eem.")
        return {"mask": predictions.mask, **({"edge": predictions.edge} if edge else {})}

    def predict(self, image: Source, flip: bool = False) -> np.ndarray:
        """The float32 (H, W) probability of the object, for a path, PIL image or array.

        `flip` averages the logits with those of the mirrored photo.
        """
        ((_, output),) = self.run([read_image(image)], lambda photo: photo, flip, batch_size=1)
        return output.probability()

    def predict_many(self, images: Iterable[Source], flip: bool = False) -> Iterator[np.ndarray]:
        """`predict` for each image in turn, batched, with reading and prediction overlapped."""
        outputs = self.run(thread_map(read_image, images), lambda photo: photo, flip)
        return thread_map(lambda pair: pair[1].probability(), outputs)

    def run(
        self,
        items: Iterable[T],
        photo_of: Callable[[T], np.ndarray],
        flip: bool = False,
        edge: bool = False,
        batch_size: int | None = None,
    ) -> Iterator[tuple[T, Output]]:
        """Each item with its output, in order. One shape is compiled, whatever the photos' sizes and number."""
        if batch_size is None:  # A CPU is fastest on one image at a time, whose activations stay in its cache.
            batch_size = jax.local_device_count() * (1 if jax.default_backend() == "cpu" else IMAGES_PER_ACCELERATOR)
        mesh = data_mesh(jax.local_devices()[: math.gcd(batch_size, jax.local_device_count())])
        if mesh.size not in self._placed:
            self._placed[mesh.size] = jax.device_put(self._folded, replicated(mesh))
        prepared = thread_map(lambda item: (item, self.preprocessing.image(photo_of(item))), items)

        def launch(chunk: list[tuple[T, np.ndarray]]) -> Iterator[tuple[T, Output]]:
            images = np.stack([chunk[min(row, len(chunk) - 1)][1] for row in range(batch_size)])
            views = [jax.device_put(view, batch_sharding(mesh)) for view in (images, images[:, :, ::-1])[: 1 + flip]]
            return collect(chunk, [self._forward(self._placed[mesh.size], view, edge) for view in views])

        def collect(chunk: list[tuple[T, np.ndarray]], results: list[Any]) -> Iterator[tuple[T, Output]]:
            logits, *mirrored = jax.device_get(results)
            if mirrored:
                logits = {name: (values + mirrored[0][name][:, :, ::-1]) / 2 for name, values in logits.items()}
            for row, (item, _) in enumerate(chunk):
                own = {name: values[row] for name, values in logits.items()}
                if not np.isfinite(own["mask"]).all():
                    raise UserError(f"{self.source} predicts values that are not finite. Try another --checkpoint.")
                yield item, Output(own, photo_of(item).shape, self.preprocessing)

        # The next batch is launched before this one is read back, so the device never waits for the host.
        launched: collections.deque[Iterator[tuple[T, Output]]] = collections.deque()
        while chunk := list(itertools.islice(prepared, batch_size)):
            launched.append(launch(chunk))
            if len(launched) > 1:
                yield from launched.popleft()
        yield from itertools.chain(*launched)

    def maps(self, image: Source) -> dict[str, np.ndarray]:
        """Float32 (H, W) maps in [0, 1]: "mask", "edge" if the model has one, and its spatial attention gates."""
        photo = read_image(image)
        logits, gates = jax.device_get(self._inspect(self._folded, self.preprocessing.image(photo)[None]))
        probabilities = {name: self.preprocessing.probability(x[0], photo.shape) for name, x in logits.items()}
        return probabilities | {name: self.preprocessing.restore(x[0], photo.shape) for name, x in gates.items()}

    @functools.cached_property
    def _inspect(self) -> Any:
        def inspect(variables: Tree, images: jax.Array) -> Any:
            predictions, written = self.network.apply(variables, images, False, mutable=[ATTENTION])
            logits = {name: x for name in ("mask", "edge") if (x := getattr(predictions, name)) is not None}
            gates = {name.removesuffix("/gate"): x for name, x in trees.flatten(written.get(ATTENTION, {})).items()}
            size = images.shape[1:3]
            return logits, {
                n: resize_logits(x.mean(-1, keepdims=True), size) for n, x in gates.items() if x.shape[1] > 1
            }

        return jax.jit(inspect, compiler_options=compiler_options())

    def cost(self) -> dict[str, float]:
        """The number of parameters, and XLA's count of floating-point operations for one image."""
        images = jax.ShapeDtypeStruct((1, *self.preprocessing.shape), jnp.uint8)
        with tracing_for("plain"):
            traced = jax.jit(lambda variables, images: self._logits(variables, images, False)).trace(
                self.variables, images
            )
        with jax.default_device(jax.local_devices(backend="cpu")[0]):
            flops = traced.lower(lowering_platforms=("cpu",)).cost_analysis()["flops"]
        return {"parameters": sum(leaf.size for leaf in jax.tree.leaves(self.variables["params"])), "flops": flops}

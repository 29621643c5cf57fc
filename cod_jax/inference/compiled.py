"""A network on this machine's devices, from a batch of inputs to their logits. It knows nothing of photos."""

import functools
import math
import threading
from typing import Any

import flax.linen as nn
import jax
import numpy as np
from flax.errors import ScopeParamShapeError

from cod_jax import runtime
from cod_jax.inference.batching import Logits
from cod_jax.inference.folding import fold
from cod_jax.inference.traces import kept
from cod_jax.sharding import batch_sharding, data_mesh, replicated
from cod_jax.trees import Tree
from input_pipeline.errors import UserError

IMAGES_PER_ACCELERATOR = 8


def default_batch_size() -> int:
    """A CPU is fastest on one image at a time, whose activations stay in its cache."""
    return jax.local_device_count() * (1 if jax.default_backend() == "cpu" else IMAGES_PER_ACCELERATOR)


class CompiledNetwork:
    """Compiles for each batch size when it is first used. Several threads may call it at once.

    `quantised` is as for `fold`. `settings` is all that the network was made from, if its traces may be kept.
    """

    def __init__(
        self,
        network: nn.Module,
        variables: Tree,
        shape: tuple[int, ...],
        dtype: str,
        source: str,
        quantised: bool = False,
        settings: Any = None,
    ) -> None:
        self._network, self._variables, self._shape, self._source = network, variables, shape, source
        self.rounded, self._quantised = runtime.rounding(dtype, variables), quantised
        self._settings = settings and [settings, shape, dtype]
        self._forward = runtime.jit(self._kept_logits, runtime.compute_dtype(dtype), self.rounded, static_argnums=2)
        self._placed: dict[int, Tree] = {}
        self._launching = threading.Lock()

    @functools.cached_property
    def folded(self) -> Tree:
        """The variables, prepared for inference and on the device."""
        try:
            return fold(
                self._network, self._variables, self._shape, self.rounded, None, self._quantised, self._settings
            )
        except ScopeParamShapeError as error:
            raise self._wrong_size() from error

    def __call__(self, images: np.ndarray, edge: bool = False) -> Logits:
        """uint8 (N, H, W, C) -> float32 (N, H, W) logits, by name."""
        mesh = data_mesh(jax.local_devices()[: math.gcd(len(images), jax.local_device_count())])
        with self._launching:  # It is compiled once, and every device is sent the batches in the same order.
            if mesh.size not in self._placed:
                self._placed[mesh.size] = jax.device_put(self.folded, replicated(mesh))
            launched = self._forward(self._placed[mesh.size], jax.device_put(images, batch_sharding(mesh)), edge)
        logits = jax.device_get(launched)
        if not np.isfinite(logits["mask"]).all():
            raise UserError(
                f"{self._source} predicts values that are not finite. Try another --checkpoint.", self._source
            )
        return logits

    def _kept_logits(self, variables: Tree, images: jax.Array, edge: bool) -> dict[str, jax.Array]:
        settings = self._settings and [self._settings, edge]
        return kept(functools.partial(self._logits, edge=edge), settings)(variables, images)

    def _logits(self, variables: Tree, images: jax.Array, edge: bool) -> dict[str, jax.Array]:
        predictions: Any = self._network.apply(variables, images, False)
        if predictions.mask.shape != images.shape[:3]:
            raise self._wrong_size()
        if edge and predictions.edge is None:
            raise UserError(
                f"{self._source} predicts no edge map. Only ME2FNet does, and only with model.eem.", self._source
            )
        return {"mask": predictions.mask, **({"edge": predictions.edge} if edge else {})}

    def _wrong_size(self) -> UserError:
        height, width, _ = self._shape
        return UserError(
            f"The network of {self._source} does not fit its weights at {height}x{width} pixels. "
            "Use the size and the code that it was trained with.",
            self._source,
        )

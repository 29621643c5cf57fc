"""A network with its weights as one file that runs without cod-jax: StableHLO or ONNX.

Both take uint8 (batch, height, width, channels) images, for any batch, and give float32 (batch, height, width) logits.
"""

import contextlib
import dataclasses
import importlib.util
import logging
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import jax.extend.mlir
import jax.numpy as jnp
import numpy as np

from cod_jax import runtime
from cod_jax.inference.folding import fold
from cod_jax.inference.model import Model
from cod_jax.layers.target import Target, tracing_for
from input_pipeline.errors import UserError

PLATFORMS = ("cpu", "cuda", "rocm", "tpu")
STABLEHLO_VERSION = "1.15.0"  # What JAX 0.10.2, the oldest that we support, writes.
ONNX_OPSET = 21
INPUT, OUTPUT, BATCH = "images", "logits", "batch"

Graph = Callable[[np.ndarray], np.ndarray]


@dataclasses.dataclass(frozen=True)
class GraphFormat:
    file: str
    write: Callable[[Model, Path], None]
    read: Callable[[Path], Graph]


def _forward(model: Model, for_onnx: bool = False) -> Callable[[jax.Array], jax.Array]:
    """In textbook operations, and with BatchNorm folded beforehand, so that the graph does not do it on each call."""
    with tracing_for("plain"):
        variables = jax.device_get(fold(model.network, model.variables, model.preprocessing.shape))

    def logits(images: jax.Array) -> jax.Array:
        with tracing_for(Target("plain", for_onnx=for_onnx)):
            predictions: Any = model.network.apply(variables, images, False)
        return model.calibrated(predictions.mask)

    return logits


@contextlib.contextmanager
def _without_source_locations() -> Iterator[None]:
    """JAX labels each operation with the paths of the files that made it, and an export is for sharing."""
    option = "jax_traceback_in_locations_limit"
    previous = getattr(jax.config, option)
    jax.config.update(option, 0)
    try:
        yield
    finally:
        jax.config.update(option, previous)


def _write_stablehlo(model: Model, path: Path) -> None:
    images = jax.ShapeDtypeStruct((*jax.export.symbolic_shape(BATCH), *model.preprocessing.shape), jnp.uint8)
    forward = jax.jit(_forward(model))
    with _without_source_locations():
        exported = jax.export.export(forward, platforms=PLATFORMS)(images)
    # JAX writes for readers that are at most four weeks older than itself.
    module = jax.extend.mlir.serialize_portable_artifact(exported.mlir_module(), STABLEHLO_VERSION, True)
    path.write_bytes(dataclasses.replace(exported, mlir_module_serialized=module).serialize())


def _read_stablehlo(path: Path) -> Graph:
    exported = jax.export.deserialize(bytearray(path.read_bytes()))

    def run(images: np.ndarray) -> np.ndarray:
        with jax.default_device(runtime.host_device()):
            return np.asarray(exported.call(images))

    return run


def require_onnx() -> None:
    if missing := [name for name in ("jax2onnx", "onnxruntime") if not importlib.util.find_spec(name)]:
        raise UserError(f"--onnx needs {' and '.join(missing)}. Install the extra: pip install 'cod-jax[onnx]'")


def _write_onnx(model: Model, path: Path) -> None:
    import jax2onnx

    logging.getLogger("jax2onnx").setLevel(logging.ERROR)
    images = jax.ShapeDtypeStruct((BATCH, *model.preprocessing.shape), jnp.uint8)
    proto = jax2onnx.to_onnx(
        _forward(model, for_onnx=True),
        [images],
        model_name=model.config.model.name,
        opset=ONNX_OPSET,
        input_names=[INPUT],
        output_names=[OUTPUT],
        normalization_mode="prefer_native",
    )
    path.write_bytes(proto.SerializeToString())


def _read_onnx(path: Path) -> Graph:
    import onnxruntime

    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    return lambda images: session.run([OUTPUT], {INPUT: images})[0]


GRAPH_FORMATS = {
    "stablehlo": GraphFormat("model.stablehlo", _write_stablehlo, _read_stablehlo),
    "onnx": GraphFormat("model.onnx", _write_onnx, _read_onnx),
}

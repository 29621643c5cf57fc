"""Times one look of a model on the CPU, here and in the runtimes that take its ONNX graph.

    cod export --model=shipped --out=EXPORT --onnx
    python -m benchmarks.runtimes EXPORT PHOTO

It needs the onnx extra, and `pip install --no-deps openvino`, which leaves its telemetry out. The sides take turns.
Each one's change is the mean absolute difference of its probabilities from those of the first side, on PHOTO.
"""

import argparse
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

import cod_jax
from cod_jax.inference.graphs import GRAPH_FORMATS, INPUT, Graph
from cod_jax.inference.photos import read_first_frame
from input_pipeline.preprocessing import to_probability

ONNX = GRAPH_FORMATS["onnx"]


def ours(export: Path, precision: str) -> Graph:
    return cod_jax.load(export, dtype=precision).logits


def in_onnxruntime(export: Path, precision: str) -> Graph:
    from onnxruntime.quantization import quantize_dynamic

    if precision == "float32":
        return ONNX.read(export / ONNX.file)
    with tempfile.TemporaryDirectory() as folder:
        quantised = Path(folder, ONNX.file)
        quantize_dynamic(export / ONNX.file, quantised, op_types_to_quantize=["MatMul"], per_channel=True)
        return ONNX.read(quantised)


def in_openvino(export: Path, precision: str) -> Graph:
    import openvino

    core = openvino.Core()
    model = core.read_model(export / ONNX.file)
    model.reshape([1, *(side.get_length() for side in model.input().partial_shape[1:])])
    compiled = core.compile_model(model, "CPU", {"INFERENCE_PRECISION_HINT": precision, "PERFORMANCE_HINT": "LATENCY"})
    return lambda images: compiled({INPUT: images})[0]


RUNTIMES: dict[str, Callable[[Path, str], Graph]] = {
    "ours": ours,
    "onnxruntime": in_onnxruntime,
    "openvino": in_openvino,
}
SIDES = ("ours:float32", "ours:auto", "ours:int8", "onnxruntime:float32", "onnxruntime:int8", "openvino:bf16")


def seconds_for(graph: Graph, images: np.ndarray) -> float:
    graph(images)  # While other sides ran, this one's memory went cold, and their threads may still be spinning.
    start = time.perf_counter()
    graph(images)
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("export", type=Path)
    parser.add_argument("photo")
    parser.add_argument("--sides", nargs="+", choices=SIDES, default=SIDES)
    parser.add_argument("--turns", type=int, default=5)
    arguments = parser.parse_args()
    images = cod_jax.load(arguments.export).preprocessing.image(read_first_frame(arguments.photo).rgb)[None]
    graphs = {side: RUNTIMES[side.split(":")[0]](arguments.export, side.split(":")[1]) for side in arguments.sides}
    maps = [to_probability(np.array(graph(images))) for graph in graphs.values()]
    turns = [[seconds_for(graph, images) for graph in graphs.values()] for _ in range(arguments.turns)]
    for side, found, times in zip(graphs, maps, zip(*turns, strict=True), strict=True):
        print(
            f"{side:20} {1 / statistics.median(times):6.2f} images/s ({1 / max(times):.2f} to {1 / min(times):.2f}), "
            f"change {np.abs(found - maps[0]).mean():.1e}"
        )


if __name__ == "__main__":
    main()

"""`cod export`."""

import argparse
import shlex

from rich.filesize import decimal

from cod_jax.cli.options import add_model_options
from input_pipeline.errors import log
from input_pipeline.paths import writable_path

GRAPHS = {
    "stablehlo": "also write model.stablehlo, which JAX runs without cod-jax",
    "onnx": "also write model.onnx; needs the onnx extra",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_options(parser)
    parser.add_argument("--out", required=True, metavar="DIR", help="a new folder, or an earlier export of the run")
    parser.add_argument("--overwrite", action="store_true", help="replace another run's export, or edited files")
    parser.add_argument("--half", action="store_true", help="store the kernels in weights.safetensors as float16")
    for name, what in GRAPHS.items():
        parser.add_argument(f"--{name}", action="store_true", help=what)


def run(args: argparse.Namespace) -> None:
    out, graphs = writable_path(args.out, "--out"), [name for name in GRAPHS if getattr(args, name)]

    from cod_jax.inference.export import export

    differences = export(args.model, out, args.checkpoint, args.backbone, args.half, graphs, args.code, args.overwrite)
    for name, difference in differences.items():
        print(f"{name}: {decimal((out / name).stat().st_size)}; logits within {difference:.2g} of the JAX model's")
    model = shlex.join([f"--model={out}", *([f"--code={args.code}"] if args.code else [])])
    log.info("Use it with: cod predict %s --out=masks IMAGE_OR_FOLDER", model)

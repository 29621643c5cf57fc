"""`cod export`."""

import argparse
import shlex

from rich.filesize import decimal

from cod_jax.cli.options import add_model_options
from input_pipeline.errors import UserError, log
from input_pipeline.specs import absolute

GRAPHS = {
    "stablehlo": "also write model.stablehlo, which JAX runs without cod-jax",
    "onnx": "also write model.onnx; needs the onnx extra",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_options(parser)
    parser.add_argument("--out", required=True, metavar="DIR", help="a new folder, or an earlier export to replace")
    parser.add_argument("--half", action="store_true", help="store the kernels in weights.safetensors as float16")
    for name, what in GRAPHS.items():
        parser.add_argument(f"--{name}", action="store_true", help=what)


def run(args: argparse.Namespace) -> None:
    if "://" in args.out:
        raise UserError(f"Cannot write to the URL {args.out}. Give a local or mounted folder as --out.")

    from cod_jax.inference.export import export

    out, graphs = absolute(args.out), [name for name in GRAPHS if getattr(args, name)]
    differences = export(args.model, out, args.checkpoint, args.backbone, args.half, graphs)
    for name, difference in differences.items():
        print(f"{name}: {decimal((out / name).stat().st_size)}; logits within {difference:.2g} of the JAX model's")
    log.info("Use it with: cod predict %s --out=masks IMAGE_OR_FOLDER", shlex.quote(f"--model={out}"))

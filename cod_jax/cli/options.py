"""Options that several commands share."""

from __future__ import annotations

import argparse
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from cod_jax.inference.model import Model


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def add_model_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--model", metavar="RUN", help="fast, a run folder, or an export's folder or hub name (default: shipped)"
    )
    parser.add_argument(
        "--checkpoint", default="best", metavar="best|last|STEP", help="which of a run's checkpoints (default: best)"
    )
    parser.add_argument(
        "--backbone", default="", metavar="FILE", help="a local copy of the backbone, in place of a download"
    )
    parser.add_argument(
        "--code", metavar="FILE", help="the launch file that defines the model's own network or backbone"
    )


def add_inference_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--size", metavar="SIDE|HxW", help="the network's input, such as 672 or 448x896 (default: as it was trained)"
    )
    parser.add_argument(
        "--search",
        choices=["once", "auto", "thorough"],
        help="one look; closer looks, and tiles where needed; or tiles always (default: as saved with the model)",
    )
    parser.add_argument("--flip", action="store_true", help="average with the prediction for the mirrored photo")
    parser.add_argument(
        "--batch-size", type=positive, metavar="N", help="default: 1 for each CPU, 8 for each accelerator"
    )
    parser.add_argument(
        "--dtype",
        default="auto",
        choices=["auto", "float32", "bfloat16", "int8"],
        help="default: auto, the hardware's fast precision; int8 is faster and less exact for transformers on a CPU, "
        "and is auto's choice for the shipped models",
    )


def load_model(args: argparse.Namespace) -> Model:
    """The model that the model options and the inference options describe."""
    from cod_jax import runtime
    from cod_jax.inference.loading import load

    model = load(
        args.model, args.checkpoint, args.backbone, args.dtype, size=args.size, search=args.search, code=args.code
    )
    runtime.warn_of_unused_gpu()
    return model


def add_config_options(parser: argparse.ArgumentParser, default: str | None) -> None:
    parser.add_argument(
        "--config",
        default=default,
        required=not default,
        metavar="PRESET_OR_FILE",
        help="a preset's name or a launch file",
    )
    parser.add_argument(
        "--workdir", metavar="DIR", help="where results go, and where to resume from (default: runs/PRESET)"
    )
    parser.epilog = "Set any config field with --config.FIELD=VALUE, as in --config.data.train=FOLDER."
    parser.set_defaults(overrides=[])

"""`cod predict`."""

import argparse
import os
from pathlib import Path

from cod_jax.cli.options import add_inference_options, add_model_options
from input_pipeline.errors import log

EXTRAS = {
    "overlay": "the photo with the object tinted",
    "cutout": "the object on a transparent background",
    "binary": "the mask cut at probability 0.5",
    "edge": "the predicted outline",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("inputs", nargs="+", type=Path, metavar="IMAGE_OR_FOLDER")
    parser.add_argument("--out", required=True, metavar="DIR", help="where the 8-bit probability maps go")
    for kind, what in EXTRAS.items():
        parser.add_argument(f"--{kind}", action="store_true", help=f"also write {what}, to DIR-{kind}")
    add_model_options(parser)
    add_inference_options(parser)


def run(args: argparse.Namespace) -> int:
    from cod_jax.inference.outputs import check_destination, find_photos, output_path
    from input_pipeline.folders import counted

    out = Path(os.path.abspath(os.path.expanduser(args.out)))
    kinds = ["mask", *(kind for kind in EXTRAS if getattr(args, kind))]
    photos = find_photos(args.inputs)
    check_destination(out, args.inputs, photos, kinds)

    from cod_jax.inference.loading import load
    from cod_jax.inference.prediction import write_predictions

    model = load(args.model, args.checkpoint, args.backbone, args.dtype)
    failures = write_predictions(model, photos, out, kinds, args.flip, args.batch_size)
    for failure in failures:
        log.error("cod: %s", failure)
    folders = ", ".join(str(output_path(out, "any", kind).parent) for kind in kinds)
    log.info("Wrote %s to %s.", counted(len(photos) - len(failures), "mask"), folders)
    return 1 if failures else 0

"""`cod predict`."""

import argparse

from cod_jax.cli.options import add_inference_options, add_model_options, load_model
from input_pipeline.errors import log

EXTRAS = {
    "overlay": "the photo with the object tinted",
    "cutout": "the object on a transparent background",
    "binary": "the mask cut at probability 0.5",
    "edge": "the predicted outline",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("inputs", nargs="+", metavar="IMAGE_OR_FOLDER")
    parser.add_argument("--out", required=True, metavar="DIR", help="where the 8-bit probability maps go")
    for kind, what in EXTRAS.items():
        parser.add_argument(f"--{kind}", action="store_true", help=f"also write {what}, to DIR-{kind}")
    parser.add_argument("--overwrite", action="store_true", help="replace or join other or edited pictures in DIR")
    add_model_options(parser)
    add_inference_options(parser)


def run(args: argparse.Namespace) -> int:
    from cod_jax.inference.outputs import make_plan
    from input_pipeline.folders import counted

    plan = make_plan(args.inputs, args.out, (kind for kind in EXTRAS if getattr(args, kind)))

    from cod_jax.inference.prediction import write_predictions

    failures = write_predictions(load_model(args), plan, args.flip, args.batch_size, args.overwrite)
    for failure in failures:
        log.error("cod: %s", failure)
    folders = ", ".join(str(plan.folder(kind)) for kind in plan.kinds)
    log.info("Wrote %s to %s.", counted(len(plan.photos) - len(failures), "mask"), folders)
    return 1 if failures else 0

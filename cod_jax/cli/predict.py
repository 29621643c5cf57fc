"""`cod predict`."""

import argparse

from cod_jax.cli.options import add_inference_options, add_model_options, load_model
from input_pipeline.errors import log

EXTRAS = {
    "overlay": "the photo or clip with the objects tinted",
    "crop": "each object on its own",
    "cutout": "the objects on a transparent background",
    "binary": "the mask cut at the threshold",
    "edge": "the predicted outline",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("inputs", nargs="+", metavar="PHOTO_CLIP_OR_FOLDER")
    parser.add_argument("--out", metavar="DIR", help="where the 8-bit probability maps go")
    parser.add_argument("--table", metavar="FILE", help="list the objects in FILE.csv, or as COCO in FILE.json")
    parser.add_argument("--gallery", metavar="FILE.html", help="write a page of the finds, most confident first")
    parser.add_argument(
        "--threshold",
        type=float,
        default=0.5,
        metavar="P",
        help="the probability at which objects are cut from the map; above 0.5, also their least confidence "
        "(default: 0.5)",
    )
    parser.add_argument("--every", type=float, metavar="SECONDS", help="sample clips (default: every frame)")
    for kind, what in EXTRAS.items():
        parser.add_argument(f"--{kind}", action="store_true", help=f"also write {what}, to DIR-{kind}")
    parser.add_argument("--overwrite", action="store_true", help="replace or join other or edited results")
    add_model_options(parser)
    add_inference_options(parser)
    parser.epilog = "Without --out, DIR is FILE less its extension. A stopped job goes on when it is run again."


def run(args: argparse.Namespace) -> int:
    from cod_jax.inference.outputs import make_plan
    from input_pipeline.folders import counted

    extras = (kind for kind in EXTRAS if getattr(args, kind))
    plan = make_plan(args.inputs, args.out, extras, args.table, args.gallery, args.threshold, args.every)

    from cod_jax.inference.prediction import write_predictions

    summary = write_predictions(load_model(args), plan, args.flip, args.batch_size, args.overwrite)
    for failure in summary.failures:
        log.error("cod: %s", failure)
    places = ", ".join(map(str, [*plan.listings.values(), *map(plan.folder, plan.kinds)]))
    if plan.listings:
        seen = counted(summary.photos, "photo") + f" and {counted(summary.frames, 'frame')}" * bool(summary.frames)
        log.info("Found %s in %s. Wrote %s.", counted(summary.objects, "object"), seen, places)
    else:
        log.info("Wrote %s to %s.", counted(summary.photos + summary.frames, "mask"), places)
    return 1 if summary.failures else 0

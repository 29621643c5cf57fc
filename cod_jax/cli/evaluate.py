"""`cod evaluate`."""

import argparse
import json

from cod_jax.cli.options import add_inference_options, add_model_options, load_model
from input_pipeline.paths import writable_path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "datasets", nargs="+", metavar="DATASET", help="a folder of images and masks, tfds:NAME or synthetic"
    )
    add_model_options(parser)
    add_inference_options(parser)
    parser.add_argument("--json", action="store_true", help="print one JSON object, with each dataset's scores")
    parser.add_argument("--save", metavar="DIR", help="keep per-image scores there, for cod report")
    parser.add_argument("--overwrite", action="store_true", help="let --save replace other or edited scores")


def run(args: argparse.Namespace) -> None:
    from input_pipeline.datasets import open_datasets

    folder = None if args.save is None else writable_path(args.save, "--save")
    datasets = open_datasets(args.datasets, "test")

    from cod_jax.inference.evaluation import evaluate_datasets
    from cod_jax.metrics import format_table

    summaries = evaluate_datasets(load_model(args), datasets, args.flip, args.batch_size, folder, args.overwrite)
    print(json.dumps(summaries) if args.json else format_table(summaries))

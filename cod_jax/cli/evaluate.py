"""`cod evaluate`."""

import argparse
import json
from pathlib import Path

from cod_jax.cli.options import add_inference_options, add_model_options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "datasets", nargs="+", metavar="DATASET", help="a folder of images and masks, tfds:NAME or synthetic"
    )
    add_model_options(parser)
    add_inference_options(parser)
    parser.add_argument("--json", action="store_true", help="print one JSON object, with each dataset's scores")
    parser.add_argument("--save", type=Path, metavar="DIR", help="keep per-image scores there, for cod report")


def run(args: argparse.Namespace) -> None:
    from input_pipeline.datasets import open_datasets

    datasets = open_datasets(args.datasets, "test")

    from cod_jax.inference.evaluation import check_replaceable, evaluate_dataset, save_sheets
    from cod_jax.inference.loading import load
    from cod_jax.metrics import format_table

    model = load(args.model, args.checkpoint, args.backbone, args.dtype)
    if args.save:
        check_replaceable(args.save, model, datasets, args.flip)
    sheets = [evaluate_dataset(model, dataset, args.flip, args.batch_size) for dataset in datasets]
    summaries = {sheet.dataset: sheet.summary() for sheet in sheets}
    print(json.dumps(summaries) if args.json else format_table(summaries))
    if args.save:
        save_sheets(sheets, args.save)

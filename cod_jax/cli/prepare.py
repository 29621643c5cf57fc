"""`cod prepare DATASET --out=DIR`: turn a folder dataset into a TFDS dataset."""

import argparse
import shlex

from cod_jax.console import track
from input_pipeline.datasets import open_datasets
from input_pipeline.errors import UserError
from input_pipeline.folders import counted
from input_pipeline.specs import TFDS_PREFIX, absolute


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("dataset", metavar="DATASET", help="a dataset folder, a parent of several, or IMAGES::MASKS")
    parser.add_argument("--out", required=True, metavar="DIR", help="the TFDS data folder; gets NAME/VERSION/")
    parser.add_argument("--name", help="the TFDS name (default: the folder's, in lower case)")


def run(args: argparse.Namespace) -> None:
    from input_pipeline.tfds_writing import group_splits, prepare, tfds_name  # Keeps `--help` quick.

    if "://" in args.out:
        raise UserError(f"Cannot write to the URL {args.out}. Give a local or mounted folder as --out.")
    groups = group_splits(open_datasets(args.dataset, role=None))
    if not groups:
        raise UserError("DATASET is empty. Give a folder of images and masks.")
    if args.name and len(groups) > 1:
        raise UserError(f"{args.dataset} holds {', '.join(groups)}. Prepare one at a time to use --name.")
    for name, splits in groups.items():
        version = prepare(splits, absolute(args.out) / tfds_name(args.name or name), track)
        sizes = ", ".join(f"{split} split of {counted(len(dataset), 'image')}" for split, dataset in splits.items())
        print(f"{version.parent.name} {version.name}: {sizes}. Use it as {shlex.quote(f'{TFDS_PREFIX}{version}')}")

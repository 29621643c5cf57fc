"""`cod prepare DATASET --out=DIR`: turn a folder dataset into a TFDS dataset."""

import argparse
import shlex

from cod_jax.console import track
from cod_jax.storage.replacing import FOREIGN, check_folder, refusal
from input_pipeline.datasets import open_datasets
from input_pipeline.errors import UserError
from input_pipeline.folders import counted
from input_pipeline.paths import writable_path
from input_pipeline.specs import TFDS_PREFIX
from input_pipeline.tfds_storage import MANIFEST_FILE, require_array_record, versions


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("dataset", metavar="DATASET", help="a dataset folder, a parent of several, or IMAGES::MASKS")
    parser.add_argument("--out", required=True, metavar="DIR", help="the TFDS data folder; gets NAME/VERSION/")
    parser.add_argument("--name", help="the TFDS name (default: the folder's, in lower case)")
    parser.add_argument("--overwrite", action="store_true", help="add a version to a dataset that another tool wrote")


def run(args: argparse.Namespace) -> None:
    out = writable_path(args.out, "--out")
    check_folder(out, "--out")
    require_array_record()
    from input_pipeline.tfds_writing import group_splits, prepare, tfds_name  # Keeps `--help` quick.

    groups = group_splits(open_datasets(args.dataset, role=None))
    if not groups:
        raise UserError("DATASET is empty. Give a folder of images and masks.")
    if args.name and len(groups) > 1:
        raise UserError(f"{args.dataset} holds {', '.join(groups)}. Prepare one at a time to use --name.")
    folders = {name: out / tfds_name(args.name or name) for name in groups}
    for folder in folders.values():
        check_folder(folder, "--out")
        for newest in versions(folder)[-1:]:  # Nothing is replaced, but a new version takes over the name.
            if not (args.overwrite or (newest / MANIFEST_FILE).is_file()):
                raise refusal(newest, FOREIGN, "--name or --out")
    written = {name: prepare(splits, folders[name], track) for name, splits in groups.items()}
    for name, version in written.items():
        splits = groups[name]
        sizes = ", ".join(f"{split} split of {counted(len(dataset), 'image')}" for split, dataset in splits.items())
        print(f"{version.parent.name} {version.name}: {sizes}. Use it as {shlex.quote(f'{TFDS_PREFIX}{version}')}")

"""`cod score`: score any method's predicted maps against ground-truth masks."""

import argparse
import json
import os
from pathlib import Path

from input_pipeline.errors import UserError, log
from input_pipeline.folders import EXTENSIONS
from input_pipeline.layouts import Layout, find_layouts


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("predictions", metavar="PREDICTIONS", type=_path, help="a folder of predicted maps, or one map")
    parser.add_argument("masks", metavar="MASKS", type=_path, help="a folder of masks with the same names, or one mask")
    parser.add_argument("--json", action="store_true", help="print every score as one JSON object, not the table")
    parser.add_argument("--save", metavar="FILE", type=_path, help="save per-image scores and curves for `cod report`")
    parser.add_argument("--name", metavar="METHOD", help="the method's name (default: from the predictions' folder)")
    parser.add_argument(
        "--images", metavar="DIR", type=_path, help="the photos, for `cod report` (default: found beside the masks)"
    )


def run(args: argparse.Namespace) -> None:
    from cod_jax.metrics import format_table, score_sheet

    if args.save:
        _check_destination(args.save, args.predictions, args.masks)
    if args.images and not args.images.is_dir():
        raise UserError(f"--images={args.images} is not a folder. Give the folder of photos.")

    sheet = score_sheet(args.predictions, args.masks)
    summary = sheet.summary()
    print(json.dumps(summary) if args.json else format_table({args.name or args.predictions.name: summary}))
    if args.save:
        layout = _layout_of(args.masks)
        sheet.dataset = layout.name if layout else args.masks.name
        sheet.method = args.name or _method_name(args.predictions, sheet.dataset)
        if images := args.images or (layout and layout.images):
            sheet.sources["images"] = str(images)
        sheet.save(args.save)
        log.info("Saved the scores of %s on %s to %s", sheet.method, sheet.dataset, args.save)


def _path(text: str) -> Path:
    """Absolute, so that `.` has a name. Links are not followed: the user's names for them say more."""
    return Path(os.path.abspath(os.path.expanduser(text)))


def _check_destination(file: Path, *inputs: Path) -> None:
    """Refuses before the work is done. Only files with an image's extension are read from a folder."""
    if file.is_dir():
        raise UserError(f"--save={file} is a folder. Name a file, such as scores.json.")
    is_input = file.exists() and any(path.exists() and file.samefile(path) for path in inputs)
    if is_input or file.suffix.lower() in EXTENSIONS:
        raise UserError(f"--save={file} names an input or an image. Name a new file, such as scores.json.")


def _layout_of(masks: Path) -> Layout | None:
    """The dataset that a mask folder belongs to, if its photos are in one evident folder."""
    try:
        layouts = [layout for layout in find_layouts(masks.parent, "test") if layout.masks == masks]
    except (UserError, OSError):
        return None
    return layouts[0] if len(layouts) == 1 else None


def _method_name(predictions: Path, dataset: str) -> str:
    """Methods publish their maps as METHOD/DATASET/*.png."""
    return predictions.parent.name if predictions.name.casefold() == dataset.casefold() else predictions.name

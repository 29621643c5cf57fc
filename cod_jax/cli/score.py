"""`cod score`: score any method's predicted maps against ground-truth masks."""

import argparse
import json
from pathlib import Path

from input_pipeline.errors import UserError, log
from input_pipeline.folders import EXTENSIONS, counted
from input_pipeline.layouts import Layout, find_layouts
from input_pipeline.paths import writable_path
from input_pipeline.specs import absolute, split_foreground


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "predictions", metavar="PREDICTIONS", type=absolute, help="a folder of predicted maps, or one map"
    )
    parser.add_argument(
        "masks", metavar="MASKS", help="a folder of masks with the same names, or one mask; may end in ::foreground=..."
    )
    parser.add_argument("--json", action="store_true", help="print every score as one JSON object, not the table")
    parser.add_argument("--save", metavar="FILE", help="save per-image scores and curves for `cod report`")
    parser.add_argument("--overwrite", action="store_true", help="let --save replace a file that holds anything else")
    parser.add_argument("--name", metavar="METHOD", help="the method's name (default: from the predictions' folder)")
    parser.add_argument(
        "--images", metavar="DIR", type=absolute, help="the photos, for `cod report` (default: found beside the masks)"
    )


def run(args: argparse.Namespace) -> None:
    from cod_jax.metrics import format_table, score_sheet

    folder, foreground = split_foreground(args.masks)
    masks, file = absolute(folder), args.save and writable_path(args.save, "--save")
    if file:
        _check_destination(file, args.overwrite, args.predictions, masks)
    if args.images and not args.images.is_dir():
        raise UserError(f"--images={args.images} is not a folder. Give the folder of photos.")

    sheet = score_sheet(args.predictions, masks, foreground=foreground)
    summary, models = sheet.summary(), _models_behind(args.predictions)
    if len(models) > 1:
        log.warning("Note: %s mixes the masks of %s or settings.", args.predictions, counted(len(models), "model"))
    if file:
        layout = _layout_of(masks)
        sheet.dataset = layout.name if layout else masks.name
        sheet.method = args.name or _method_name(args.predictions, sheet.dataset)
        if images := args.images or (layout and layout.images):
            sheet.sources["images"] = str(images)
        if models:
            sheet.sources["predicted_by"] = ", ".join(sorted(models))
        sheet.save(file, args.overwrite)
        log.info("Saved the scores of %s on %s to %s", sheet.method, sheet.dataset, file)
    print(json.dumps(summary) if args.json else format_table({args.name or args.predictions.name: summary}))


def _check_destination(file: Path, overwrite: bool, *inputs: Path) -> None:
    """Refuses before the work is done. Only files with an image's extension are read from a folder."""
    from cod_jax.storage.sheets import check_sheet_file

    if file.is_dir():
        raise UserError(f"--save={file} is a folder. Name a file, such as scores.json.")
    is_input = file.exists() and any(path.exists() and file.samefile(path) for path in inputs)
    if is_input or file.suffix.lower() in EXTENSIONS:
        raise UserError(f"--save={file} names an input or an image. Name a new file, such as scores.json.")
    check_sheet_file(file, overwrite=overwrite)


def _models_behind(predictions: Path) -> set[str]:
    """The models that `cod predict` named in these maps. Another program's folder costs one file's header."""
    from cod_jax.storage.pictures import read_origin

    models: set[str] = set()
    for file in predictions.rglob("[!.]*.png") if predictions.is_dir() else [predictions]:
        if not (found := read_origin(file)) and not models:
            break
        if found and found.origin:
            models.add(f"{found.origin.model} {found.origin.setting}".strip())
    return models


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

"""`cod check DATASET... [--json]`: look for faults and repeated photos in datasets."""

import argparse
import json
from collections.abc import Iterator, Sequence
from typing import Any

from cod_jax.checking.survey import check
from input_pipeline.folders import counted

_LISTED = 10


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "datasets", nargs="+", metavar="DATASET", help="give training and test sets together to find photos in both"
    )
    parser.add_argument("--json", action="store_true", help="print one JSON object, with every list in full")


def run(args: argparse.Namespace) -> int:
    """Fails only for faults that would stop training or evaluation."""
    result = check(args.datasets)
    print(json.dumps(result, indent=2) if args.json else "\n".join(_lines(result)))
    return 0 if result["usable"] else 1


def _lines(result: dict[str, Any]) -> Iterator[str]:
    for name, findings in result["datasets"].items():
        yield f"{name}: {counted(findings['pairs'], 'pair')}"
        yield from (f"  {line}" for line in _dataset_lines(findings))
        yield ""
    repeats = result["near_duplicates"]
    between = [pair for pair in repeats if pair["first"]["dataset"] != pair["second"]["dataset"]]
    within = [pair for pair in repeats if pair["first"]["dataset"] == pair["second"]["dataset"]]
    # Those between datasets can inflate a test score, so none is cut from the list.
    yield from _section("Near-duplicates between datasets", list(map(_repeat_line, between)), len(between))
    yield from _section("Near-duplicates within a dataset", list(map(_repeat_line, within)), 5 * _LISTED)
    if not repeats:
        yield "No near-duplicates."
    faulty = [name for name, findings in result["datasets"].items() if not findings["usable"]]
    yield f"Fix before training or evaluating: {', '.join(faulty)}." if faulty else "Every pair can be used."


def _dataset_lines(findings: dict[str, Any]) -> Iterator[str]:
    if findings["benchmark_note"]:
        yield f"This {findings['benchmark_note']}."
    if findings["masks_read_as"]:
        yield f"Masks: {findings['masks_read_as']}."
    if sizes := findings["object_size"]:
        yield "Object's share of the image: " + ", ".join(f"{name} {share:.1%}" for name, share in sizes.items())
    yield from _section("Images with no mask", findings["images_without_mask"])
    yield from _section("Masks with no image", findings["masks_without_image"])
    yield from _section("Unreadable files", [error.replace("\n", " ") for error in findings["unreadable"]])
    yield from _section("Left out, as videos or formats that are not read", findings["skipped"])
    yield from _section("Images with several frames, of which the first is used", findings["several_frames"])
    for usable, title in ((False, "Masks of another shape"), (True, "Masks of another size, used as they are")):
        mismatches = [m for m in findings["size_mismatches"] if m["usable"] == usable]
        yield from _section(
            title, [f"{m['mask']} is {m['mask_size']}, {m['image']} is {m['image_size']}" for m in mismatches]
        )
    yield from _section("Empty masks", findings["empty_masks"])


def _repeat_line(pair: dict[str, Any]) -> str:
    first, second = (f"{pair[side]['dataset']}/{pair[side]['key']}" for side in ("first", "second"))
    return f"{first} = {second}{' (mirrored)' if pair['mirrored'] else ''}"


def _section(title: str, items: Sequence[str], limit: int = _LISTED) -> Iterator[str]:
    if items:
        yield f"{title}: {len(items):,}"
        yield from (f"  {item}" for item in items[:limit])
    if len(items) > limit:
        yield f"  and {len(items) - limit:,} more; --json lists them all"

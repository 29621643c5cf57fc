"""`cod cache [--clear] [--json]`: show what the cache holds, or clear it."""

import argparse
import json
from collections.abc import Iterator
from typing import Any

from input_pipeline.cache import LIMIT_VARIABLE, bytes_text, cache_usage, clear_cache, size_limit


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--clear", action="store_true", help="delete everything cached that no live run is using")
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def run(args: argparse.Namespace) -> None:
    size_limit()  # A faulty one is refused before anything is deleted.
    cleared = {"cleared_bytes": clear_cache()} if args.clear else {}
    result = cache_usage() | cleared
    print(json.dumps(result, indent=2) if args.json else "\n".join(_lines(result)))


def _lines(result: dict[str, Any]) -> Iterator[str]:
    if "cleared_bytes" in result:
        yield f"Cleared {bytes_text(result['cleared_bytes'])}."
    size, in_use = bytes_text(result["bytes"]), bytes_text(result["in_use_bytes"])
    yield f"{result['folder']} holds {size}, of which {in_use} is in use."
    for kind, totals in result["kinds"].items():
        yield f"  {kind:<10}{totals['entries']:>10,}{bytes_text(totals['bytes']):>12}"
    yield f"The limit is {bytes_text(result['limit_bytes'])}; {LIMIT_VARIABLE} sets it."

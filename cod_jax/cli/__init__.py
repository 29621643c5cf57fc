"""The `cod` command. Each subcommand is a module with `add_arguments(parser)` and `run(args)`."""

import argparse
import importlib
import logging
import sys
from collections.abc import Sequence

from input_pipeline.errors import UserError, log

COMMANDS = {
    "train": "train a model; alone, runs the quickstart",
    "evaluate": "score a model on datasets",
    "predict": "write masks for photos",
    "score": "score a folder of predictions against masks",
    "check": "look for faults and repeated photos in datasets",
    "prepare": "turn a folder dataset into a TFDS dataset",
    "sweep": "train a config's variants and seeds, and tabulate them",
    "report": "make tables, figures and an HTML page from runs and scores",
    "export": "write a model for inference: safetensors, StableHLO or ONNX",
}


class _NoteHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # Looked up each time: a live progress bar swaps the stream, to print above itself.
        print(record.getMessage(), file=sys.stderr, flush=True)


def _parse(argv: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="cod", description="Camouflaged object detection in JAX.")
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        subparser = subparsers.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        if argv and argv[0] == name:  # Only the chosen command is imported.
            module = importlib.import_module(f"cod_jax.cli.{name}")
            module.add_arguments(subparser)
            subparser.set_defaults(run=module.run)
    args, extra = parser.parse_known_args(argv)
    if hasattr(args, "overrides"):
        args.overrides = extra
    elif extra:
        parser.error(f"unrecognized arguments: {' '.join(extra)}")
    return args


def main(argv: Sequence[str] | None = None) -> int:
    """Runs one command and returns its exit status."""
    args = _parse(sys.argv[1:] if argv is None else argv)
    handler = _NoteHandler()
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    log.propagate = False
    try:
        return args.run(args) or 0
    except (UserError, OSError) as error:
        print(f"cod: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    finally:
        log.removeHandler(handler)
        log.propagate = True

"""The `cod` command. Each subcommand is a module with `add_arguments(parser)` and `run(args)`."""

import argparse
import contextlib
import importlib
import logging
import os
import sys
from collections.abc import Iterator, Sequence
from typing import Any, TextIO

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
    "cache": "show the cache's size, or clear it",
}


class _Unbreakable:
    """A stream whose reader may leave, as `head` does. The command goes on, and what it prints then goes nowhere."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        with self._surviving():
            self._stream.write(text)
        return len(text)

    def flush(self) -> None:
        with self._surviving():
            self._stream.flush()

    @contextlib.contextmanager
    def _surviving(self) -> Iterator[None]:
        try:
            yield
        except BrokenPipeError:
            with open(os.devnull, "w") as nowhere:
                os.dup2(nowhere.fileno(), self._stream.fileno())


class _NoteHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # Looked up each time: a live progress bar swaps the stream, to print above itself.
        print(record.getMessage(), file=sys.stderr, flush=True)


class _Version(argparse.Action):
    """argparse's own action needs the version beforehand, and finding it would slow every command's start."""

    def __call__(self, parser: argparse.ArgumentParser, *unused: Any) -> None:  # type: ignore[override]
        from importlib import metadata

        print(f"cod-jax {metadata.version('cod-jax')}")
        parser.exit()


def _parse(argv: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="cod", description="Camouflaged object detection in JAX.")
    parser.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        subparser = subparsers.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        if argv and argv[0] == name:  # Only the chosen command is imported.
            module = importlib.import_module(f"cod_jax.cli.{name}")
            module.add_arguments(subparser)
            subparser.set_defaults(run=module.run, command=name)
    args, extra = parser.parse_known_args(argv)
    if hasattr(args, "overrides"):
        args.overrides = extra
    elif extra:
        parser.error(f"unrecognized arguments: {' '.join(extra)}")
    return args


def main(argv: Sequence[str] | None = None) -> int:
    """Runs one command and returns its exit status."""
    out, errors = (stream and _Unbreakable(stream) for stream in (sys.stdout, sys.stderr))  # None if closed: `>&-`.
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(errors):
        try:
            return _run(_parse(sys.argv[1:] if argv is None else argv))
        finally:
            print(end="", flush=True)  # At exit, nothing would catch the error.


def _run(args: argparse.Namespace) -> int:
    from cod_jax.console import phase

    handler, level = _NoteHandler(), log.level
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    log.propagate = False
    try:
        with phase(f"Running cod {args.command}"):
            return args.run(args) or 0
    except (UserError, OSError) as error:
        print(f"cod: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    finally:
        log.removeHandler(handler)
        log.setLevel(level)
        log.propagate = True

"""`cod train`."""

import argparse
import contextlib
import json
import shlex
from pathlib import Path
from typing import Any

from cod_jax.cli.options import add_config_options
from cod_jax.console import duration
from input_pipeline.errors import log

QUICKSTART = "quickstart"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config_options(parser, QUICKSTART)
    parser.add_argument("--show", action="store_true", help="print every field of the config as JSON, and stop")
    parser.add_argument(
        "--dry-run", action="store_true", help="check everything, and estimate memory and time, without making a run"
    )
    parser.add_argument("--json", action="store_true", help="print the test scores, or a dry run, as one JSON object")
    parser.add_argument("--overwrite", action="store_true", help="start afresh if the folder's run cannot be resumed")


def code_option(source: str) -> str:
    """What a suggested command must add to open a model whose launch file defines its network or backbone."""
    from cod_jax.config import launch_file

    return " " + shlex.quote(f"--code={source}") if {"MODELS", "BACKBONES"} & launch_file(source).keys() else ""


def _describe(costs: dict[str, Any]) -> str:
    """A dry run's result, for a person."""
    from input_pipeline.cache import bytes_text

    seconds = dict(costs["estimated_seconds"])
    total = duration(seconds.pop("total"))
    parts = ", ".join(f"{name} {duration(value)}" for name, value in seconds.items() if value)
    lines = {
        "Model": f"{costs['model']}, in {costs['dtype']}, on {costs['devices']} {costs['device'].upper()} device(s)",
        "Parameters": f"{costs['parameters']:,}, of which {costs['trained_parameters']:,} are trained",
        "FLOPs": f"{costs['flops'] / 1e9:,.2f} G to predict one image, a multiply-add counting as two",
        "Examples": "{train:,} for training, {val:,} for validation and {test:,} for testing".format(
            **costs["examples"]
        ),
        "Steps": "{steps:,} to take, each of {batch_size} images and about {step_seconds:.3g} s".format(**costs),
        "Memory": f"{bytes_text(costs['memory_bytes'])} on each device, for a step",
        "Cache": " and ".join(f"{bytes_text(size)} of {kind}" for kind, size in costs["cache_bytes"].items() if size),
        "Time": f"an estimated {total}" + (f" ({parts})" if parts else ""),
    }
    return "\n".join(f"{name:<12}{text}" for name, text in lines.items())


def run(args: argparse.Namespace) -> None:
    from cod_jax.config import flat_fields, load_config, parse_overrides, resolved

    config = load_config(args.config, parse_overrides(args.overrides))
    if args.show:
        print(json.dumps(flat_fields(resolved(config)), indent=1))
        return

    from cod_jax.metrics import format_table
    from cod_jax.training import distributed
    from cod_jax.training.dry_run import dry_run
    from cod_jax.training.launch import train
    from cod_jax.training.peers import relaying_native_errors

    given, code = args.workdir or Path("runs", Path(args.config).stem), code_option(args.config)
    with relaying_native_errors() if distributed.is_asked_for(config.distributed) else contextlib.nullcontext():
        result, workdir = (dry_run if args.dry_run else train)(config, given, overwrite=args.overwrite), Path(given)
    if not distributed.is_primary():
        return
    if args.json:
        print(json.dumps(result, indent=2), flush=True)
    elif result:
        print(_describe(result) if args.dry_run else format_table(result), flush=True)
    if args.dry_run:
        log.info("\nAll checks passed, and no run was made. Leave out --dry-run to train in %s.", workdir)
        return
    model = shlex.quote(f"--model={workdir}") + code
    if result and config.save_examples:
        log.info("\nExample photos, masks and overlays are in %s.", workdir / "examples")
    log.info("\nThe run is in %s. To try next:", workdir)
    log.info("  cod predict %s --out=masks --overlay IMAGE_OR_FOLDER", model)
    log.info("  cod report %s --out=report", shlex.quote(str(workdir)) + code)
    if args.config == QUICKSTART:
        log.info("  cod train --config=finetune --config.data.train=FOLDER    # real photos, in Imgs/ and GT/")
    else:
        log.info("  cod evaluate %s DATASET", model)

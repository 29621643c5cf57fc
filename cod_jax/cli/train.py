"""`cod train`."""

import argparse
import contextlib
import json
import shlex
from pathlib import Path

from cod_jax.cli.options import add_config_options
from input_pipeline.errors import log

QUICKSTART = "quickstart"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config_options(parser, QUICKSTART)
    parser.add_argument("--show", action="store_true", help="print every field of the config as JSON, and stop")
    parser.add_argument("--overwrite", action="store_true", help="start afresh if the folder's run cannot be resumed")


def code_option(source: str) -> str:
    """What a suggested command must add to open a model whose launch file defines its network or backbone."""
    from cod_jax.config import launch_file

    return " " + shlex.quote(f"--code={source}") if {"MODELS", "BACKBONES"} & launch_file(source).keys() else ""


def run(args: argparse.Namespace) -> None:
    from cod_jax.config import flat_fields, load_config, parse_overrides, resolved

    config = load_config(args.config, parse_overrides(args.overrides))
    if args.show:
        print(json.dumps(flat_fields(resolved(config)), indent=1))
        return

    from cod_jax.metrics import format_table
    from cod_jax.training import distributed
    from cod_jax.training.launch import train
    from cod_jax.training.peers import relaying_native_errors

    given, code = args.workdir or Path("runs", Path(args.config).stem), code_option(args.config)
    with relaying_native_errors() if distributed.is_asked_for(config.distributed) else contextlib.nullcontext():
        scores, workdir = train(config, given, overwrite=args.overwrite), Path(given)
    if not distributed.is_primary():
        return
    if scores:
        print(format_table(scores), flush=True)
    model = shlex.quote(f"--model={workdir}") + code
    if scores and config.save_examples:
        log.info("\nExample photos, masks and overlays are in %s.", workdir / "examples")
    log.info("\nThe run is in %s. To try next:", workdir)
    log.info("  cod predict %s --out=masks --overlay IMAGE_OR_FOLDER", model)
    log.info("  cod report %s --out=report", shlex.quote(str(workdir)) + code)
    if args.config == QUICKSTART:
        log.info("  cod train --config=finetune --config.data.train=FOLDER    # real photos, in Imgs/ and GT/")
    else:
        log.info("  cod evaluate %s DATASET", model)

"""`cod sweep`."""

import argparse
import shlex
from pathlib import Path

from cod_jax.cli.options import add_config_options, positive
from cod_jax.cli.train import code_option
from input_pipeline.errors import UserError, log


def _seeds(text: str) -> list[int]:
    if not all(part.strip().isdecimal() for part in text.split(",")):
        raise argparse.ArgumentTypeError(f"give whole numbers with commas between, such as 0,1,2, not {text!r}")
    return [int(part) for part in text.split(",")]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config_options(parser, None)
    parser.add_argument("--seeds", type=_seeds, metavar="0,1,2", help="in place of the launch file's seeds")
    parser.add_argument("--job", type=int, metavar="I", help="train only this job's share of the runs; counts from 0")
    parser.add_argument("--jobs", type=positive, metavar="N", help="how many jobs share the runs")
    parser.add_argument("--per-gpu", action="store_true", help="train one run on each local GPU at once")
    parser.add_argument("--overwrite", action="store_true", help="start afresh the runs that cannot be resumed")


def _share(args: argparse.Namespace) -> tuple[int, int]:
    if args.job is None and args.jobs is None:
        return 0, 1
    if args.job is None or args.jobs is None or not 0 <= args.job < args.jobs:
        raise UserError("Give both --job=I and --jobs=N, with I from 0 to N - 1.")
    return args.job, args.jobs


def run(args: argparse.Namespace) -> int:
    share = _share(args)

    import jax

    from cod_jax.config import parse_overrides
    from cod_jax.report.formats import plain
    from cod_jax.sweep.per_gpu import local_gpus, train_per_gpu
    from cod_jax.sweep.plan import Sweep
    from cod_jax.sweep.runs import train_in_turn

    gpus = local_gpus() if args.per_gpu else []
    if gpus:  # This process only checks and waits, and must leave the GPUs' memory to the runs.
        jax.config.update("jax_platforms", "cpu")
    workdir = args.workdir or str(Path("runs", Path(args.config).stem))
    overrides, devices = parse_overrides(args.overrides), 1 if gpus else None
    sweep = Sweep(args.config, workdir, overrides, args.seeds, args.overwrite, devices)
    sweep.write_record()
    report = f"cod report {shlex.quote(str(sweep.folder))}{code_option(args.config)} --out=report"

    def log_progress() -> None:
        log.info("Finished runs: %d of %d.", len(sweep.runs) - len(sweep.unfinished()), len(sweep.runs))

    if runs := sweep.unfinished(*share):
        log_progress()
        if gpus:
            train_per_gpu(runs, gpus)
        else:
            train_in_turn(runs)
    log_progress()
    if sweep.unfinished():
        log.info("The table is printed once all have finished. For the scores so far: %s", report)
    else:
        print(plain(sweep.table()), flush=True)
        log.info("\nFor intervals, figures, Markdown and LaTeX: %s", report)
    return 1 if sweep.unfinished(*share) else 0

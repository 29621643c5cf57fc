"""Measures a GPU during a short stay, with no TensorFlow and no network, and prints the rows of docs/performance.md.

    python -m benchmarks.campaign pack --train=TrainDataset --test=TestDataset/CAMO --out=parts    # beforehand
    python -m benchmarks.campaign --parts=parts --workdir=campaign --minutes=9                     # until it is done

The stages, in order of value: 1 agreement with the CPU, 2 the step's rate, 3 the paper's recipe, 4 PyTorch, and
5 inference, input and loss curves. The status is 0 when all is measured, 1 if something failed, and 3 if work is left.
"""

import argparse
import logging
import shutil
import signal
import sys
import time
from pathlib import Path

from benchmarks.campaign import parts
from input_pipeline.errors import UserError, log
from input_pipeline.paths import writable_path

FAILED, UNFINISHED = 1, 3


def parse_arguments(argv: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("--parts", type=Path, help="a folder with any of the pack's parts. They are kept, so each need come only once")
    add("--workdir", default="runs/campaign", help="where results go, and where to go on from (default: %(default)s)")
    add("--minutes", type=float, default=float("inf"), help="return within this time, having saved what was done")
    add("--stages", type=int, nargs="+", choices=range(1, 6), default=range(1, 6), help="only these")
    add("--retry", action="store_true", help="take the measurements that failed again")
    add("--reduced", action="store_true", help="tiny sizes, for a CPU. It rehearses the campaign, and says so")
    add("--platform", choices=("cpu", "gpu"), default="gpu" if shutil.which("nvidia-smi") else "cpu")
    add = (
        parser.add_subparsers(dest="command").add_parser("pack", help="pack what the GPU's machine lacks").add_argument
    )
    add("--train", required=True, help="a folder of training photos and masks")
    add("--test", required=True, help="a folder of test photos and masks")
    add("--out", required=True, help="a new folder for the parts")
    add("--backbones", nargs="+", default=["res2net50", "resnet50"], help="the first whose weights download is packed")
    add("--weights", type=Path, help="a local .safetensors file of the first backbone's weights")
    add("--python", default="3.12", help="the version on the GPU's machine, which runs x86-64 Linux")
    return parser.parse_args(argv)


def run(arguments: argparse.Namespace) -> int:
    deadline = time.monotonic() + 60 * arguments.minutes
    workdir = writable_path(arguments.workdir, "--workdir")
    if arguments.platform == "cpu" and not arguments.reduced:
        raise UserError("There is no NVIDIA GPU here, and the full campaign takes a CPU days. Add --reduced.")
    if arguments.parts:
        parts.receive(arguments.parts, workdir)
    parts.use_packages(workdir)

    from benchmarks.campaign import plan, rows, runner  # These need the packages.

    setting = plan.Setting(str(workdir), arguments.platform, arguments.reduced)
    stages = plan.stages(setting)
    chosen = [stage for stage in stages if stage.number in arguments.stages]
    results = runner.Results(setting)
    if arguments.retry:
        results.forget_failures(chosen)
    runner.run(chosen, results, deadline)
    text = rows.tables(setting, stages, results.by_name)
    (workdir / "rows.md").write_text(text, encoding="utf-8")
    print(text)
    if left := [str(stage.number) for stage in chosen if results.pending(stage)]:
        log.info("Unfinished stages: %s. Run the same command to go on.", ", ".join(left))
        return UNFINISHED
    return FAILED if any(results.has_failed(task) for stage in chosen for task in stage.tasks) else 0


def main(argv: list[str] | None = None) -> int:
    arguments = parse_arguments(argv)
    try:
        if arguments.command != "pack":
            return run(arguments)
        from benchmarks.campaign.packing import pack

        pack(arguments)
        return 0
    except (UserError, OSError) as error:
        print(f"campaign: {error}", file=sys.stderr)
        return FAILED


if __name__ == "__main__":
    log.addHandler(logging.StreamHandler())
    log.setLevel(logging.INFO)
    log.propagate = False
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    sys.exit(main())

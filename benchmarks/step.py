"""Times our training step and inference beside PyTorch's, plain and tuned. Needs torch, timm and transformers.

    python -m benchmarks.step me2f:train camo_unet:infer:32 me2f_dinov2:infer:1:518
    python -m benchmarks.step me2f:train --sides ours 'ours@variant:XLA_FLAGS=--flag=1 --other=2;NAME=VALUE'
    python -m benchmarks.step me2f:infer:4 --sides ours tuned tuned@eager:TORCH_COMPILE_DISABLE=1
    python -m benchmarks.step --check

Plain is eager float32. Tuned is channels-last, fused Adam and torch.compile, with CUDA graphs on a GPU and frozen
weights for inference, in bfloat16 where the hardware has it. It and our side get the `cod` command's allocator
settings; `ours@python:GLIBC_TUNABLES=` is our side as a Python script has it. Peak memory is the device's on a GPU, and
the whole process's on a CPU. All sides of a case are in memory together.
"""

import argparse
import contextlib
import dataclasses
import itertools
import json
import os
import re
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from benchmarks.timing.cases import SIDES, SIZES, Case, Side
from benchmarks.timing.jobs import Job
from cod_jax.tuning import HUGE_PAGES

Result = dict[str, Any]
MAX_COMPILE_THREADS = 8


def parse_arguments(argv: list[str] | None = None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("cases", nargs="*", type=Case.parse, help=f"MODEL:train|infer[:BATCH[:SIZE]]; models: {', '.join(SIZES)}")
    add("--sides", nargs="+", type=Side.parse, default=[Side.parse(side) for side in SIDES], help=Side.__doc__)
    add("--platform", choices=("cpu", "gpu"), default="gpu" if shutil.which("nvidia-smi") else "cpu")
    add("--devices", type=int, default=1, help="also train our side on this many devices, with BATCH images each")
    add("--seconds", type=float, default=2, help="how long each side is timed, at least")
    add("--windows", type=int, default=5, help="how many timings the median is of")
    add("--timeout", type=float, default=480, help="seconds that a side may take to compile, and again for each window")
    add(
        "--together",
        type=int,
        default=1,
        help="how many sides of a case compile at once. More is quicker, but disturbs their search for kernels",
    )
    add("--json", type=Path, help="save the results here")
    add("--profile", type=Path, help="write our side's slowest kernels and its HLO to this folder")
    add("--check", action="store_true", help="check that the peers and our networks agree, and time nothing")
    arguments = parser.parse_args(argv)
    if not arguments.cases and not arguments.check:
        parser.error("give at least one case, such as me2f:train, or --check")
    return arguments


def plan(arguments: argparse.Namespace) -> list[tuple[Case, Side]]:
    pairs, count = [], arguments.devices
    for case in arguments.cases:
        for side in arguments.sides:
            pairs.append((case, side))
            if side.kind == "ours" and case.mode == "train" and count > 1:
                pairs.append((case, dataclasses.replace(side, devices=count)))
    return pairs


def start(case: Case, side: Side, arguments: argparse.Namespace, compilers: int) -> Job:
    gpu, ours = arguments.platform == "gpu", side.kind == "ours"
    defaults = {
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
        "JAX_NUM_CPU_DEVICES": str(side.devices),
        "TORCHINDUCTOR_COMPILE_THREADS": str(min(MAX_COMPILE_THREADS, max(2, (os.cpu_count() or 1) // compilers))),
    }
    if side.kind != "plain" and case.mode == "train" and not gpu:
        defaults["GLIBC_TUNABLES"] = HUGE_PAGES
    if gpu and arguments.together != 1:
        # Left alone, cuDNN's search may take all the free memory as workspace while another side needs some.
        defaults |= {"OMP_NUM_THREADS": "2"} | ({} if ours else {"CUDNN_CONV_WSCAP_DBG": "4096"})
    # Naming the platform makes a missing GPU an error, where JAX would fall back to the CPU.
    platforms = {"JAX_PLATFORMS": "cuda,cpu" if gpu and ours else "cpu"}
    stem = re.sub(r"[^\w=]+", "-", f"{case} {side.label} {side.devices}")[-200:]
    settings = {name: getattr(arguments, name) for name in ("platform", "seconds", "windows")}
    settings |= {"case": str(case), "kind": side.kind, "devices": side.devices}
    settings["profile"] = str(arguments.profile / stem) if arguments.profile and ours else ""
    return Job(settings, {**defaults, **os.environ, **platforms, **side.environment}, arguments.timeout)


def describe(result: Result) -> str:
    name = f"{result['case']:26} {result['side']}" + (f" on {result['devices']}" if result["devices"] > 1 else "")
    if "error" in result:
        return f"{name}: {result['error']}"
    faults = "".join(f", {result[key]} {key}" for key in ("graph_breaks", "cuda_graph_skips") if result.get(key))
    return (
        f"{name:38} {result['images_per_second']:9.2f} images/s "
        f"({min(result['windows']):.2f} to {max(result['windows']):.2f}), {result['step_ms']:.2f} ms; "
        f"compile {result['compile_seconds']:.0f} s, peak {result['peak_gb']:.2f} GB, {result['dtype']}{faults}"
    )


def ratios(results: list[Result]) -> list[str]:
    """Each of our sides against PyTorch's, or on several devices against itself on one."""
    lines, timed = [], [result for result in results if "error" not in result]
    for ours in (result for result in timed if result["kind"] == "ours"):
        parts = []
        for other in (result for result in timed if result["case"] == ours["case"] and result["devices"] == 1):
            ratio = ours["images_per_second"] / other["images_per_second"]
            if ours["devices"] == 1 and other["kind"] != "ours":
                parts.append(f"{ratio:.2f}x {other['side']}")
            elif ours["devices"] > 1 and other["side"] == ours["side"]:
                parts.append(f"{ratio / ours['devices']:.0%} scaling efficiency on {ours['devices']} devices")
        if parts:
            lines.append(f"{ours['case']:26} {ours['side']}: {', '.join(parts)}")
    return lines


def run_group(pairs: list[tuple[Case, Side]], arguments: argparse.Namespace) -> list[Result]:
    """Warms every side. Then they take turns, a window each, so that a change in the machine's speed hits them all."""
    compilers = max(1, min(arguments.together, sum(side.kind == "tuned" for _, side in pairs)))

    def warm(pair: tuple[Case, Side]) -> Job:
        job = stack.enter_context(start(*pair, arguments, compilers))
        if job.receive():
            print(f"{pair[0]} {pair[1].label} is warm", file=sys.stderr, flush=True)
        return job

    results = []
    with ThreadPoolExecutor(arguments.together) as pool, contextlib.ExitStack() as stack:
        stack.callback(pool.shutdown, wait=False, cancel_futures=True)
        jobs = list(pool.map(warm, pairs))
        for job in jobs * arguments.windows:
            job.advance()
        for (case, side), job in zip(pairs, jobs, strict=True):
            names = {"case": str(case), "side": side.label, "kind": side.kind, "devices": side.devices}
            results.append(result := names | {"environment": side.environment} | job.result)
            print(describe(result), flush=True)
            if arguments.profile and side.kind == "ours" and "error" not in result:
                job.advance()
                if "error" in job.result:
                    print(f"{case} {side.label}: profiling {job.result['error']}", flush=True)
    return results


def main() -> int:
    arguments = parse_arguments()
    if arguments.check:
        from benchmarks.timing.agreement import check

        return int(not check([case.model for case in arguments.cases] or list(SIZES)))
    pairs = plan(arguments)
    results: list[Result] = []
    for _, group in itertools.groupby(pairs, lambda pair: pair[0]):
        results += run_group(list(group), arguments)
        if arguments.json:
            arguments.json.parent.mkdir(parents=True, exist_ok=True)
            arguments.json.write_text(json.dumps(results, indent=1))
    machines = sorted({f"{result['version']} on {result['device']}" for result in results if "device" in result})
    print("", *ratios(results), "; ".join(machines), sep="\n")
    return int(any("error" in result for result in results))


if __name__ == "__main__":
    sys.exit(main())

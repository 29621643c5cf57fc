"""Compiles cases of the step benchmark for an H100, with no GPU present, and counts what each program does.

    python -m benchmarks.compiled me2f:train [--devices=8] [--hlo=FILE]

It needs JAX's CUDA plug-in and ptxas, which `.ci/h100` installs. Nothing runs, so the time is an estimate.
"""

import argparse
import importlib.metadata
import json
import sys
from pathlib import Path

import jax

from benchmarks.compiled.counts import Counts, count, lower
from benchmarks.timing.cases import Case


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("cases", nargs="+", type=Case.parse, help="MODEL:train|infer[:BATCH[:SIZE]], with BATCH images on each device")
    add("--devices", type=int, default=1)
    add("--batch-norm", choices=("global", "per_device"), default="global", help="as the config field batch_norm")
    add("--hlo", type=Path, metavar="FILE", help="write the optimised program here")
    add("--json", action="store_true", help="print one JSON object, with each case's counts")
    arguments = parser.parse_args()
    if arguments.devices < 1 or (arguments.hlo and len(arguments.cases) > 1):
        parser.error("give at least one device, and with --hlo a single case")
    try:
        importlib.metadata.version("jax-cuda13-plugin")
    except importlib.metadata.PackageNotFoundError:
        parser.error("JAX's CUDA plug-in is missing. Run this through .ci/h100, which installs it")
    return arguments


def describe_counts(case: Case, devices: int, counts: Counts) -> str:
    rows = {**counts["kinds"], "All": counts}
    fastest, slowest = counts["estimated_seconds"]
    lines = [
        f"{case}, compiled for {devices} H100{'s' * (devices > 1)} by JAX {jax.__version__}. On each device:",
        f"  {'':42}Launches  GB moved",
        *(f"  {kind:42}{row['launches']:8,}{row['bytes'] / 1e9:10.2f}" for kind, row in rows.items()),
        f"  Arithmetic: {counts['flops'] / 1e12:.2f} TFLOP. Memory: {counts['memory_bytes'] / 1e9:.2f} GB.",
        f"  CUDA graphs: {counts['cuda_graphs']}. "
        f"All-reduces: {counts['all_reduces']}, of which {counts['all_reduces_in_one_chain']} in one chain.",
        f"  Roofline estimate, not a measurement: {1e3 * fastest:.1f} to {1e3 * slowest:.1f} ms, or "
        f"{case.batch / slowest:,.0f} to {case.batch / fastest:,.0f} images/s"
        + (", with no time for communication." if devices > 1 else "."),
    ]
    return "\n".join(lines)


def main() -> int:
    arguments = parse_arguments()
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_enable_compilation_cache", False)
    results = {}
    for case in arguments.cases:
        lowered = lower(case, arguments.devices, arguments.batch_norm == "per_device")
        results[str(case)] = count(lowered, arguments.hlo)
        if not arguments.json:
            print(describe_counts(case, arguments.devices, results[str(case)]), flush=True)
    if arguments.json:
        print(json.dumps(results))
    return 0


if __name__ == "__main__":
    sys.exit(main())

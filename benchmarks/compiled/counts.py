"""Compiling a case for H100s, and adding up what the program does."""

import re
import tempfile
from pathlib import Path
from typing import Any

import jax
import numpy as np

from benchmarks.compiled import h100, hlo
from benchmarks.timing import jax_side
from benchmarks.timing.cases import Case
from cod_jax.runtime import compute_dtype
from cod_jax.sharding import data_mesh
from cod_jax.training.initialization import describe

Counts = dict[str, Any]


def lower(case: Case, devices: int, per_device_statistics: bool = False) -> jax.stages.Lowered:
    with h100.h100s(devices) as gpus:
        objective = jax_side.make_objective(case.model, compute_dtype())
        shapes = describe(objective.network, case.image_shape)[0]
        variables = jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), shapes)
        function, inputs, shardings = jax_side.program(
            case, objective, variables, data_mesh(gpus), per_device_statistics, abstract=True
        )
        placed = (
            jax.tree.map(lambda leaf, on=sharding: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, sharding=on), tree)
            for tree, sharding in zip(inputs, shardings, strict=True)
        )
        return function.lower(*placed)


def count(lowered: jax.stages.Lowered, hlo_file: Path | None = None) -> Counts:
    with tempfile.TemporaryDirectory() as folder:  # CUDA graphs show only in XLA's dump.
        compiled = lowered.compile({"xla_dump_to": folder})
        thunks = next(Path(folder).glob("*thunk_sequence_after_thunk_passes.txt")).read_text()
    text = compiled.as_text()
    if hlo_file:
        hlo_file.write_text(text)
    computations = hlo.parse(text)
    launches = hlo.launches(computations)
    kinds: dict[str, dict[str, int]] = {}
    for launch in launches:
        totals = kinds.setdefault(launch.kind, {"launches": 0, "bytes": 0})
        totals["launches"] += 1
        totals["bytes"] += launch.bytes
    # A kernel is bound by its arithmetic or by its memory traffic, and kernels run one after another.
    busy = sum(max(launch.bytes / h100.BYTES_PER_SECOND, launch.flops / h100.FLOPS_PER_SECOND) for launch in launches)
    all_reduces, chain = hlo.all_reduces(computations["ENTRY"])
    return {
        "launches": len(launches),
        "bytes": sum(launch.bytes for launch in launches),
        "flops": sum(launch.flops for launch in launches),
        "kinds": dict(sorted(kinds.items(), key=lambda item: -item[1]["bytes"])),
        "memory_bytes": jax_side.device_bytes(compiled),
        "cuda_graphs": len(re.findall(r"\bkCommandBuffer\b", thunks)),
        "all_reduces": all_reduces,
        "all_reduces_in_one_chain": chain,
        "can_be_cached": "CustomSPMDPartitioning" not in lowered.as_text(),
        "estimated_seconds": [busy + len(launches) * overhead for overhead in h100.SECONDS_PER_LAUNCH],
    }

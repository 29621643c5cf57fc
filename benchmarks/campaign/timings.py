"""Rates: a side of the step benchmark, and the input pipeline."""

import dataclasses
import os
from pathlib import Path
from typing import Any

from benchmarks import step
from benchmarks.campaign.plan import Setting

_NO_LIMIT = "86400"  # The stage has its own.


def side(setting: Setting, case: str, kind: str, flag: str = "") -> dict[str, Any]:
    """One side alone, so that one program compiles at a time and its result is saved at once."""
    arguments = step.parse_arguments([case, "--sides", kind, "--platform", setting.platform, "--timeout", _NO_LIMIT])
    kernels = Path(setting.workdir, "inductor", kind, case.replace(":", "-"))
    is_resumed = kind == "tuned" and kernels.exists()
    environment = {
        "XLA_FLAGS": f"{os.environ.get('XLA_FLAGS', '')} {flag}".strip(),
        "TORCHINDUCTOR_CACHE_DIR": str(kernels),  # torch.compile may need more than one turn.
    }
    chosen = dataclasses.replace(arguments.sides[0], environment=environment)
    (result,) = step.run_group([(arguments.cases[0], chosen)], arguments)
    if "error" in result:
        raise RuntimeError(result["error"])
    del result["environment"]
    return result | {"compile_seconds": None} if is_resumed else result


def pipeline(setting: Setting, size: int) -> dict[str, Any]:
    from benchmarks.pipeline import measure
    from input_pipeline.batches import stream
    from input_pipeline.parallel import worker_count

    return measure(str(setting.data / "train"), size, stream) | {"size": size, "threads": worker_count()}

"""What the campaign measures, in order of value, at the full size and at the reduced one."""

import dataclasses
from pathlib import Path
from typing import Any

from benchmarks.campaign.parts import DATA

CONVOLUTIONS_IN_GRAPHS = "--xla_gpu_enable_command_buffer=+CONVOLUTION"
"""It makes the step one CUDA graph. XLA leaves it off, because some convolutions cannot be captured."""

DTYPES = ("bfloat16", "float32")

# XLA's own values for those of our options that are not simply on or off.
_XLA_DEFAULTS = {"xla_gpu_autotune_level": 4}
_REDUCED_RECIPE = {"image_size": 64, "epochs": 1, "model.width": 16, "optimizer.learning_rate": 1e-3, "log_every": 5}


@dataclasses.dataclass(frozen=True)
class Setting:
    """Where a campaign keeps its files, whether it runs on "gpu" or "cpu", and at which size."""

    workdir: str
    platform: str
    reduced: bool

    @property
    def data(self) -> Path:
        return Path(self.workdir, DATA)


@dataclasses.dataclass(frozen=True)
class Task:
    """One measurement. `function` is called with the setting and `arguments`, and returns a dictionary for JSON."""

    name: str
    function: str
    arguments: dict[str, Any]
    needs_data: bool = False


@dataclasses.dataclass(frozen=True)
class Stage:
    """`seconds` is the limit on its first turn."""

    number: int
    seconds: float
    tasks: list[Task]


def _task(name: str, function: str, needs_data: bool = False, **arguments: Any) -> Task:
    return Task(name, f"benchmarks.campaign.{function}", arguments, needs_data)


def _sides(cases: list[str], *kinds: str) -> list[Task]:
    return [_task(f"{case}, {kind}", "timings:side", case=case, kind=kind) for kind in kinds for case in cases]


def gpu_flags() -> list[str]:
    """What only a real run can settle: convolutions in CUDA graphs, and each of our compiler options turned back.

    The search over fused kernels comes last, as it takes minutes.
    """
    from cod_jax.runtime import GPU_OPTIONS

    turned = {
        name: not value if isinstance(value, bool) else _XLA_DEFAULTS[name] for name, value in GPU_OPTIONS.items()
    }
    flags = [f"--{name}={str(value).lower()}" for name, value in turned.items()]
    return [CONVOLUTIONS_IN_GRAPHS, *sorted(flags, key=lambda flag: "autotuner" in flag)]


def stages(setting: Setting) -> list[Stage]:
    """The first turns' limits add up to 28 minutes."""
    if setting.reduced:
        checked, tokens = ["camo_unet:train:4:32"], 65
        trained, inferred = "camo_unet:train:4:64", ["camo_unet:infer:4:64"]
        fields, curve_steps, input_size = _REDUCED_RECIPE, 20, 64
    else:
        checked, tokens = ["me2f:train:4:128", "camo_unet:train:4:64", "me2f_dinov2:train:4:112"], 1025
        trained, inferred = "me2f:train", ["me2f:infer:32", "me2f:infer:1", "me2f_dinov2:infer:32"]
        fields, curve_steps, input_size = {}, 400, 416

    agreement = []
    for dtype in DTYPES:  # Each result is saved after one compilation, and the default precision's come first.
        agreement += [_task(f"attention on {tokens} tokens, {dtype}", "numerics:attention", tokens=tokens, dtype=dtype)]
        agreement += [_task(f"{case}, {dtype}", "numerics:network", case=case, dtype=dtype) for case in checked]
    # A CPU ignores these flags. It takes the first all the same, which shows that they reach the compiler.
    flags = gpu_flags()[: None if setting.platform == "gpu" else 1]
    options = [_task(f"{trained}, ours with {f}", "timings:side", case=trained, kind="ours", flag=f) for f in flags]
    recipe = _task("the recipe", "recipe:whole", True, fields=fields)
    pipeline = _task("the input pipeline", "timings:pipeline", True, size=input_size)
    curves = [
        _task(f"the loss in {dtype}", "recipe:curve", True, fields=fields, dtype=dtype, steps=curve_steps)
        for dtype in DTYPES
    ]
    inference = _sides(inferred, "ours", "plain")
    return [
        Stage(1, 270, agreement),
        Stage(2, 330, _sides([trained], "ours") + options),
        Stage(3, 360, [recipe]),
        Stage(4, 390, _sides([trained], "plain", "tuned")),
        Stage(5, 330, [inference[0], pipeline, *curves, *inference[1:]]),
    ]

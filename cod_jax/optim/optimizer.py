"""AdamW or Muon, with one learning-rate group per depth and kind of layer."""

import dataclasses
from collections.abc import Callable, Collection
from typing import Any

import jax
import jax.numpy as jnp
import optax
from flax.traverse_util import flatten_dict, unflatten_dict

from cod_jax import schedules
from cod_jax.optim.muon import scale_by_muon
from cod_jax.spec import Path
from input_pipeline.errors import UserError

KINDS = {"adam": optax.scale_by_adam, "muon": scale_by_muon}
SCHEDULES = ("constant", "polynomial", "cosine", "cyclic", "cyclic_cosine")
POLYNOMIAL_POWER = 0.9


@dataclasses.dataclass(frozen=True)
class OptimizerSettings:
    """The config's `optimizer` fields; docs/training.md explains each."""

    kind: str = "adam"
    learning_rate: float = 1e-3
    min_rate: float = 0.0
    schedule: str = "constant"
    warmup_steps: int = 0
    depth_scale: float = 1.0
    cycle_steps: int = 10
    attention_schedule: bool = False
    attention_weight: float = 0.5
    attention_decay: float = 5e-4
    weight_decay: float = 0.0
    clip_value: float = 0.0

    def __post_init__(self) -> None:
        if self.kind not in KINDS:
            raise UserError(f"optimizer.kind is {self.kind!r}; choose {' or '.join(KINDS)}.")
        if self.schedule not in SCHEDULES:
            raise UserError(f"optimizer.schedule is {self.schedule!r}; choose one of {', '.join(SCHEDULES)}.")

    def cycle_length(self, depth: int) -> int:
        """The steps in one cycle of the rate at this depth, or 0 if it has none."""
        return 2 * self.cycle_steps * 2**depth if self.schedule.startswith("cyclic") else 0


def make_optimizer(
    settings: OptimizerSettings,
    total_steps: int,
    params: Any,
    depth: Callable[[Path], int],
    attention_blocks: Collection[Path] = (),
) -> optax.GradientTransformationExtraArgs:
    """The last part of its state is a `schedules.by_group` state. Groups are named like "conv_2" and "attention_4"."""
    groups = {}
    for path in flatten_dict(params):
        in_attention = any(path[: len(block)] == block for block in attention_blocks)
        level = depth(path)
        if not isinstance(level, int) or level < 0:
            raise ValueError(f"Parameter {'/'.join(path)} is in no group: its depth is {level!r}.")
        groups[path] = ("attention" if in_attention else "conv", level)
    deepest = max(level for _, level in groups.values())
    rates = {
        f"{kind}_{level}": _group_rate(settings, total_steps, kind, level, settings.depth_scale ** (deepest - level))
        for kind, level in sorted(set(groups.values()))
    }
    labels = unflatten_dict({path: f"{kind}_{level}" for path, (kind, level) in groups.items()})

    parts = [optax.clip(settings.clip_value)] if settings.clip_value else []
    parts.append(KINDS[settings.kind]())
    if settings.weight_decay:
        kernels = jax.tree.map(lambda param: param.ndim > 1, params)
        parts.append(optax.add_decayed_weights(settings.weight_decay, kernels))
    return optax.chain(*parts, schedules.by_group(rates, labels))


def _group_rate(settings: OptimizerSettings, total_steps: int, kind: str, depth: int, scale: float) -> Any:
    high = settings.learning_rate * scale
    low = min(settings.min_rate, high)

    def warmed(schedule: schedules.Schedule) -> schedules.Schedule:
        return lambda step: schedule(step) * jnp.minimum(1, (step + 1) / max(settings.warmup_steps, 1))

    if kind == "attention" and settings.attention_schedule:
        peak = warmed(optax.constant_schedule(high))
        return schedules.scale_by_attention(low, peak, depth, settings.attention_weight, settings.attention_decay)
    cosine = schedules.cosine_annealing(low, high, total_steps)
    choices = {
        "constant": optax.constant_schedule(high),
        "polynomial": optax.polynomial_schedule(high, low, POLYNOMIAL_POWER, total_steps),
        "cosine": cosine,
        "cyclic": schedules.triangular_cycle(low, high, settings.cycle_steps, depth),
        "cyclic_cosine": schedules.triangular_cycle(low, cosine, settings.cycle_steps, depth),
    }
    return schedules.scale_by_rate(warmed(choices[settings.schedule]))

"""AdamW or Muon, with one learning-rate group per depth and kind of layer."""

import dataclasses
from collections.abc import Callable, Collection, Mapping
from typing import Any

import jax.numpy as jnp
import optax

from cod_jax import schedules
from cod_jax.aliases import BACKBONE, Path
from cod_jax.optim.muon import is_matrix, scale_by_muon
from cod_jax.optim.packing import Packing
from input_pipeline.settings import setting

KINDS = {"adam": optax.scale_by_adam, "muon": scale_by_muon}
SCHEDULES = ("constant", "polynomial", "cosine", "cyclic", "cyclic_cosine")
POLYNOMIAL_POWER = 0.9
FOLLOW_RUN = -1
"""As `cycle_steps` or `attention_decay`, it has the value worked out from the run's length."""
CYCLES_IN_A_RUN = 4
ATTENTION_DECAY_IN_A_RUN = 4.0  # Eq. 3 ends at exp(-4) of its start, and averages a quarter, as the cycles do.


@dataclasses.dataclass(frozen=True)
class OptimizerSettings:
    """The config's `optimizer` fields; docs/training.md explains each."""

    kind: str = setting("adam", choices=tuple(KINDS))
    learning_rate: float = setting(1e-3, at_least=0)
    backbone_rate: float = setting(0.0, at_least=0)
    min_rate: float = setting(0.0, at_least=0)
    schedule: str = setting("constant", choices=SCHEDULES)
    warmup_steps: int = setting(0, at_least=0, at_most=10**9)
    depth_scale: float = setting(1.0, at_least=0)
    cycle_steps: int = setting(10, at_least=FOLLOW_RUN, at_most=10**7)
    attention_schedule: bool = False
    attention_weight: float = setting(0.5, at_least=0)
    attention_decay: float = setting(5e-4, at_least=FOLLOW_RUN)
    weight_decay: float = setting(0.0, at_least=0)
    clip_value: float = setting(0.0, at_least=0)

    def alpha(self, deepest: int, total_steps: int) -> float:
        """Eq. 1's half cycle at depth 0. Fitted to the run, it brings every depth's rate down at the last step."""
        return self.cycle_steps if self.cycle_steps > 0 else max(1, total_steps / (2 * CYCLES_IN_A_RUN * 2**deepest))

    def decay(self, total_steps: int) -> float:
        """Eq. 3's k."""
        return self.attention_decay if self.attention_decay >= 0 else ATTENTION_DECAY_IN_A_RUN / total_steps

    def cycle_length(self, deepest: int, total_steps: int) -> int:
        """The steps in one cycle of the deepest group's rate, or 0 if it has none."""
        return round(2 * self.alpha(deepest, total_steps) * 2**deepest) if self.schedule.startswith("cyclic") else 0


def kept_schedule(fields: Mapping[str, Any], saved: Mapping[str, Any]) -> dict[str, Any]:
    """Of a saved run's flat fields, those that `fields` leave to follow the run. It resumes with its own values."""
    names = ("optimizer.cycle_steps", "optimizer.attention_decay")
    return {name: saved[name] for name in names if fields[name] == FOLLOW_RUN}


@dataclasses.dataclass(frozen=True)
class Optimizer:
    """An optax transformation of packed parameters. The last part of its state is a `schedules.by_group` state."""

    transform: optax.GradientTransformationExtraArgs
    packing: Packing


def make_optimizer(
    settings: OptimizerSettings,
    total_steps: int,
    params: Any,
    depth: Callable[[Path], int],
    attention_blocks: Collection[Path] = (),
) -> Optimizer:
    """Groups are named like "conv_2" and "attention_4". Each has one buffer of kernels and one of vectors."""
    groups, decays = {}, {}

    def buffer_of(name: str, param: Any) -> str:
        path = tuple(name.split("/"))
        in_attention = any(path[: len(block)] == block for block in attention_blocks)
        kind, level = "attention" if in_attention else "conv", depth(path)
        if not isinstance(level, int) or level < 0:
            raise ValueError(f"Parameter {name} is in no group: its depth is {level!r}.")
        if settings.backbone_rate and path[0] == BACKBONE:
            kind = BACKBONE
        keeps_shape = settings.kind == "muon" and kind != BACKBONE and is_matrix(name, param)
        buffer = name if keeps_shape else f"{kind}_{level} {'kernels' if param.ndim > 1 else 'vectors'}"
        groups[buffer], decays[buffer] = (kind, level), param.ndim > 1
        return buffer

    packing = Packing.of(params, buffer_of)
    deepest = max(level for _, level in groups.values())
    rates = {
        f"{kind}_{level}": _group_rate(settings, total_steps, kind, level, deepest)
        for kind, level in sorted(set(groups.values()))
    }
    labels = {buffer: f"{kind}_{level}" for buffer, (kind, level) in groups.items()}

    parts = [optax.clip(settings.clip_value)] if settings.clip_value else []
    parts.append(KINDS[settings.kind]())
    if settings.weight_decay:
        parts.append(optax.add_decayed_weights(settings.weight_decay, decays))
    return Optimizer(optax.chain(*parts, schedules.by_group(rates, labels)), packing)


def _group_rate(settings: OptimizerSettings, total_steps: int, kind: str, depth: int, deepest: int) -> Any:
    scale, alpha = settings.depth_scale ** (deepest - depth), settings.alpha(deepest, total_steps)
    high = (settings.backbone_rate if kind == BACKBONE else settings.learning_rate) * scale
    low = min(settings.min_rate, high)

    def warmed(schedule: schedules.Schedule) -> schedules.Schedule:
        return lambda step: schedule(step) * jnp.minimum(1, (step + 1) / max(settings.warmup_steps, 1))

    if kind == "attention" and settings.attention_schedule:
        peak = warmed(optax.constant_schedule(high))
        return schedules.scale_by_attention(low, peak, depth, settings.attention_weight, settings.decay(total_steps))
    cosine = schedules.cosine_annealing(low, high, total_steps)
    choices = {
        "constant": optax.constant_schedule(high),
        "polynomial": optax.polynomial_schedule(high, low, POLYNOMIAL_POWER, total_steps),
        "cosine": cosine,
        "cyclic": schedules.triangular_cycle(low, high, alpha, depth),
        "cyclic_cosine": schedules.triangular_cycle(low, cosine, alpha, depth),
    }
    return schedules.scale_by_rate(warmed(choices[settings.schedule]))

"""Real presets, shrunk. Tests that use the same one share its compiled step."""

from pathlib import Path

from cod_jax import load_config

SMALL_MODEL = Path(__file__).with_name("small_model.py")
TINY_DATA = {
    "data.train": "synthetic:16",
    "data.val": "synthetic:6",
    "data.test": "synthetic:7",
    "image_size": 32,
    "batch_size": 8,
    "steps": 12,
    "log_every": 1,
}
TINY_ME2F = {**TINY_DATA, "model.width": 8, "optimizer.warmup_steps": 2, "save_examples": 2}
TINY_UNET = {**TINY_DATA, "model.width": 4, "optimizer.cycle_steps": 1}


def tiny_me2f(overrides=()):
    return load_config("quickstart", TINY_ME2F | dict(overrides))


def tiny_unet(overrides=()):
    return load_config("camo_unet_optimized", TINY_UNET | dict(overrides))


def small(overrides=()):
    return load_config(SMALL_MODEL, dict(overrides))


def flags(overrides):
    return [f"--config.{name}={value}" for name, value in overrides.items()]

"""Camouflaged object detection in JAX. Each name is imported on first use, so `import cod_jax` is instant."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cod_jax.backbones import BackboneSpec
    from cod_jax.config import load_config
    from cod_jax.inference.evaluation import evaluate
    from cod_jax.inference.loading import load
    from cod_jax.inference.prediction import predict
    from cod_jax.metrics import score
    from cod_jax.report.build import write_report
    from cod_jax.spec import ModelSpec, Predictions
    from cod_jax.training.dry_run import dry_run
    from cod_jax.training.launch import train
    from input_pipeline.cache import cache_usage, clear_cache
    from input_pipeline.errors import UserError

__all__ = [
    "BackboneSpec",
    "ModelSpec",
    "Predictions",
    "UserError",
    "cache_usage",
    "clear_cache",
    "dry_run",
    "evaluate",
    "load",
    "load_config",
    "predict",
    "score",
    "train",
    "write_report",
]

_MODULES = {
    "BackboneSpec": "cod_jax.backbones",
    "ModelSpec": "cod_jax.spec",
    "Predictions": "cod_jax.spec",
    "UserError": "input_pipeline.errors",
    "cache_usage": "input_pipeline.cache",
    "clear_cache": "input_pipeline.cache",
    "dry_run": "cod_jax.training.dry_run",
    "evaluate": "cod_jax.inference.evaluation",
    "load": "cod_jax.inference.loading",
    "load_config": "cod_jax.config",
    "predict": "cod_jax.inference.prediction",
    "score": "cod_jax.metrics",
    "train": "cod_jax.training.launch",
    "write_report": "cod_jax.report.build",
}


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return importlib.import_module("importlib.metadata").version("cod-jax")
    if name not in _MODULES:
        raise AttributeError(f"module 'cod_jax' has no attribute {name!r}")
    return getattr(importlib.import_module(_MODULES[name]), name)

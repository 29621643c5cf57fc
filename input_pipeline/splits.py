"""Moved to cod_jax.training.splits."""

from cod_jax.training.splits import Splits, TrainingData

__all__ = ["Splits", "TrainingData"]

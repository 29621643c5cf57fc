"""Configs: their defaults, launch files, and overrides. docs/training.md explains each field."""

from cod_jax.config.launch_files import launch_file, load_config, presets, use_code
from cod_jax.config.overrides import override, parse_overrides
from cod_jax.config.values import default_config, flat_fields, from_saved, preprocessing_of, resolved
from cod_jax.fields import DATASET_FIELDS, LENGTH_FIELDS, result_fields

__all__ = [
    "DATASET_FIELDS",
    "LENGTH_FIELDS",
    "default_config",
    "flat_fields",
    "from_saved",
    "launch_file",
    "load_config",
    "override",
    "parse_overrides",
    "preprocessing_of",
    "presets",
    "resolved",
    "result_fields",
    "use_code",
]

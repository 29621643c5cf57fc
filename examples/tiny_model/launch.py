"""The tiny model on generated scenes. `cod train` reads get_config(), and `cod sweep` reads get_sweep() too."""

from typing import Any

from ml_collections import ConfigDict

from cod_jax.config import default_config


def get_config() -> ConfigDict:
    config = default_config("tiny")
    config.data.update(train="synthetic:128", test="synthetic")
    config.epochs = 4
    return config


def get_sweep() -> dict[str, Any]:
    return {"variants": {"narrow": {"model.width": 4}, "wide": {"model.width": 16}}, "seeds": [0, 1]}

"""ME2FNet with the paper's recipe, which is the model's default: Res2Net-50, 416 px, batch 16, Adam, 40 epochs."""

from ml_collections import ConfigDict

from cod_jax.config import default_config


def get_config() -> ConfigDict:
    return default_config("me2f")

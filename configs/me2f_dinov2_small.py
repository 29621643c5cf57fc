"""The shipped model's recipe on DINOv2-small and for fewer epochs, for a laptop's CPU."""

from ml_collections import ConfigDict

from cod_jax.config import load_config


def get_config() -> ConfigDict:
    config = load_config("me2f_dinov2")
    config.model.update(backbone="dinov2_small", neck_dropout=0.1)
    config.epochs = 3
    return config

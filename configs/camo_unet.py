"""The standard CAMO-UNet, which is the model's default: 256 px grayscale, AdamW at a constant rate."""

from ml_collections import ConfigDict

from cod_jax.config import default_config


def get_config() -> ConfigDict:
    return default_config("camo_unet")

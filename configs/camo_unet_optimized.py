"""The optimised CAMO-UNet: CBAM on the skips, and learning rates that depend on depth and on attention (eq. 1-3)."""

from ml_collections import ConfigDict

from cod_jax.config import default_config


def get_config() -> ConfigDict:
    config = default_config("camo_unet")
    config.model.cbam = True
    # A triangle under a cosine averages a quarter of its peak, so the peak is above the standard rate.
    config.optimizer.update(learning_rate=3e-3, min_rate=1e-5, schedule="cyclic_cosine", attention_schedule=True)
    return config

"""The shipped model, trained further on your own photos. Its backbone stays frozen, so a CPU will do."""

from ml_collections import ConfigDict

from cod_jax.config import load_config


def get_config() -> ConfigDict:
    config = load_config("me2f_dinov2")
    config.init_from = "shipped"
    config.optimizer.update(learning_rate=4e-3, warmup_steps=10)
    config.augment.flip = True
    config.data.update(val=0.1, keep_empty=True)
    config.epochs = 6
    return config

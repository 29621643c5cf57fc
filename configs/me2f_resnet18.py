"""ME2FNet on ResNet-18 at a small size: real photos on a laptop's CPU."""

from ml_collections import ConfigDict

from cod_jax.config import default_config


def get_config() -> ConfigDict:
    config = default_config("me2f")
    config.model.update(backbone="resnet18", width=32)
    config.optimizer.update(learning_rate=1e-3, schedule="cosine", warmup_steps=40)
    config.data.update(val=0.05, edge_width=2)
    config.image_size = 224
    config.epochs = 6
    config.checkpoint_every = 100
    return config

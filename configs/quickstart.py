"""A small ME2FNet on generated scenes. It needs no download, and trains in a minute or two on a laptop."""

from ml_collections import ConfigDict

from cod_jax.config import default_config


def get_config() -> ConfigDict:
    config = default_config("me2f")
    config.model.update(backbone="resnet_tiny", pretrained="", width=16)
    config.data.update(train="synthetic", val=0.03, test="synthetic", edge_width=2)
    config.optimizer.update(learning_rate=5e-3, schedule="cosine", warmup_steps=20)
    config.image_size = 96
    config.epochs = 3
    config.save_examples = 8
    return config

"""ME2FNet on a frozen DINOv2-small whose features are cached, for a laptop's CPU."""

from ml_collections import ConfigDict

from cod_jax.config import default_config


def get_config() -> ConfigDict:
    config = default_config("me2f")
    config.model.update(backbone="dinov2", pretrained="facebook/dinov2-small", width=24, freeze="backbone", neck_zoom=2)
    config.optimizer.update(learning_rate=3e-3, schedule="cosine", warmup_steps=50, weight_decay=0.05)
    config.augment.flip = False  # A second view would double the time spent on features.
    config.image_size = 448
    config.batch_size = 8
    config.epochs = 5
    config.checkpoint_every = 200
    return config

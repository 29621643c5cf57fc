"""ME2FNet on DINOv2-base with low-rank adapters and full augmentation, for a GPU."""

from ml_collections import ConfigDict

from cod_jax.config import default_config


def get_config() -> ConfigDict:
    config = default_config("me2f")
    config.model.update(backbone="dinov2", width=32, freeze="pretrained", adapter_rank=8)
    config.optimizer.update(learning_rate=1e-3, schedule="cosine", warmup_steps=100, weight_decay=0.05, depth_scale=0.7)
    config.augment.update(translate=0.1, rotate=15.0, scale=0.4, color=0.25)
    config.data.negatives = 0.12
    config.image_size = 518
    config.epochs = 15
    return config

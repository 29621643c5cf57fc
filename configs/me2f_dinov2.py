"""ME2FNet on a frozen DINOv2-base whose features are cached. This trained the shipped model."""

from ml_collections import ConfigDict

from cod_jax.config import default_config


def get_config() -> ConfigDict:
    config = default_config("me2f")
    config.model.update(backbone="dinov2", freeze="backbone", width=24)
    config.model.update(neck_zoom=2, neck_subpatch=True, neck_dropout=0.3, outline_width=16)
    config.loss.edge_weight = 1.0
    config.optimizer.update(kind="muon", learning_rate=3e-3, schedule="cosine", warmup_steps=50, weight_decay=0.05)
    config.optimizer.backbone_rate = 1e-5  # In case it is unfrozen.
    config.augment.flip = False  # Most further views are mirrored, and a flip of each would double the cache.
    config.data.update(val=0.08, views=3, negatives=0.3, edge_width=5)
    config.update(search="auto", calibrate=True)
    config.image_size = 448
    config.batch_size = 8
    config.epochs = 4
    config.checkpoint_every = 200
    return config

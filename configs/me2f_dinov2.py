"""ME2FNet on a frozen DINOv2-base whose features are cached. This trained the shipped model."""

from ml_collections import ConfigDict

from cod_jax.config import default_config


def get_config() -> ConfigDict:
    config = default_config("me2f")
    config.model.update(backbone="dinov2", freeze="backbone", width=24)
    config.model.update(neck_zoom=2, neck_subpatch=True, neck_dropout=0.3, mask_bias=-0.5, mask_gain=1.25)
    config.loss.edge_weight = 1.0
    config.optimizer.update(kind="muon", learning_rate=3e-3, schedule="cosine", warmup_steps=50, weight_decay=0.05)
    config.augment.flip = False  # A second view would double the time spent on features.
    config.data.update(negatives=0.1, edge_width=5)
    config.image_size = 448
    config.batch_size = 8
    config.epochs = 8
    config.checkpoint_every = 200
    return config

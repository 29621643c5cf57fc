"""ME2FNet on a frozen DINOv2-small, with one view of each photo and three epochs, for a laptop's CPU."""

from ml_collections import ConfigDict

from cod_jax.config import load_config


def get_config() -> ConfigDict:
    config = load_config("me2f_dinov2")
    config.model.update(backbone="dinov2_small", neck_dropout=0.1, outline_width=0, mask_bias=-0.5, mask_gain=1.25)
    config.optimizer.backbone_rate = 0.0
    config.data.update(val="", views=0, negatives=0.1)
    config.update(epochs=3, search="once", calibrate=False)
    return config

"""A small, quick ME2FNet that learns from the shipped model as well as from the masks. This trained `--model=fast`."""

from ml_collections import ConfigDict

from cod_jax.config import load_config


def get_config() -> ConfigDict:
    config = load_config("me2f_dinov2")
    config.model.update(backbone="dinov2_small", neck_dropout=0.1)
    config.data.update(edge_width=3)
    config.update(teacher="shipped", image_size=280, search="once")
    return config

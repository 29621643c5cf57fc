"""SINet-V2, the usual baseline, with its authors' settings: Res2Net-50, 352 px, batch 36, Adam, 100 epochs."""

from ml_collections import ConfigDict

from cod_jax.config import default_config


def get_config() -> ConfigDict:
    return default_config("sinet_v2")

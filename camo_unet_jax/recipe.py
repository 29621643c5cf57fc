"""CAMO-UNet as the trainer sees it, with the standard recipe as its defaults."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from camo_unet_jax.network import CamoUNet
from cod_jax.losses import Loss
from cod_jax.optim.optimizer import FOLLOW_RUN
from cod_jax.spec import ModelSpec, from_fields

if TYPE_CHECKING:
    from ml_collections import ConfigDict

OPTIMIZER: dict[str, Any] = {
    "learning_rate": 1e-3,
    "weight_decay": 0.01,
    "cycle_steps": FOLLOW_RUN,
    "attention_decay": float(FOLLOW_RUN),
}


def configure(config: ConfigDict) -> None:
    config.image_size = 256
    config.batch_size = 16
    config.epochs = 80
    config.optimizer.update(OPTIMIZER)
    config.preprocess.update(keep_aspect=True, grayscale=True, relight_shadows=True)
    config.augment.translate = 0.1
    config.data.val = 0.1


SPEC = ModelSpec(
    configure=configure,
    network=lambda config, dtype: from_fields(CamoUNet, config.model, remat=config.remat, dtype=dtype),
    depth=lambda path: int(path[0][-1]),
    settings={"model": CamoUNet, "loss": Loss},
)

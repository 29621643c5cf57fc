"""SINet-V2 as the trainer sees it. Its defaults follow the authors' training script; docs/sinet-v2.md compares them."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from cod_jax.aliases import Weights
from cod_jax.backbones import AUTO, BACKBONES
from cod_jax.backbones.weights import load_backbone
from cod_jax.spec import ModelSpec, from_fields
from sinet_v2_jax.network import SINetV2

if TYPE_CHECKING:
    from ml_collections import ConfigDict

DECODER_DEPTH = 5  # Below the backbone's four stages.


def configure(config: ConfigDict) -> None:
    config.update(image_size=352, batch_size=36, epochs=100)
    # The authors' rate drops tenfold halfway. This cosine has the same start, end and mean.
    config.optimizer.update(learning_rate=1e-4, min_rate=1e-5, schedule="cosine", clip_value=0.5)
    config.loss.kind = "cross_entropy,weighted_iou"  # Their code averages the cross-entropy before it weights it.
    config.augment.update(rotate=15.0, scale=0.05, color=0.5)
    config.data.keep_empty = False


def settle(config: ConfigDict) -> None:
    own = BACKBONES.find(config.model.backbone).weights
    if config.model.pretrained == AUTO:
        config.model.pretrained = own


def network(config: ConfigDict, dtype: Any) -> SINetV2:
    return from_fields(SINetV2, config.model, remat=config.remat, dtype=dtype)


def pretrained(config: ConfigDict, file: str) -> Weights:
    source = file or config.model.pretrained
    return load_backbone(config.model.backbone, source) if source else {}


SPEC = ModelSpec(
    configure=configure,
    network=network,
    depth=lambda path: DECODER_DEPTH,
    pretrained=pretrained,
    backbone=lambda config: BACKBONES.find(config.model.backbone),
    settings={"model": SINetV2},
    settle=settle,
)

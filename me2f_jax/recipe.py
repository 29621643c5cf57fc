"""ME2FNet as the trainer sees it, with the paper's recipe (section 4.1) as its defaults."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from cod_jax.aliases import Path, Weights
from cod_jax.backbones import ADAPTER_PREFIX, AUTO, BACKBONE, BACKBONES
from cod_jax.backbones.weights import load_backbone
from cod_jax.spec import ModelSpec, from_fields
from input_pipeline.errors import log
from me2f_jax.loss import Loss
from me2f_jax.network import ME2FNet

if TYPE_CHECKING:
    from ml_collections import ConfigDict

DECODER_DEPTH = 5  # A backbone's stem has depth 0, and its stages 1 to 4.
# The paper gives Adam at 1e-4. The decay and the clipping are BGNet's, whose recipe it otherwise matches.
OPTIMIZER: dict[str, Any] = {"learning_rate": 1e-4, "schedule": "polynomial", "clip_value": 0.5}

_DINOV2_SIZES = {"facebook/dinov2-small": "dinov2_small", "facebook/dinov2-large": "dinov2_large"}


def configure(config: ConfigDict) -> None:
    config.image_size = 416
    config.batch_size = 16
    config.epochs = 40
    config.optimizer.update(OPTIMIZER)
    config.data.keep_empty = False


def backbone_name(config: ConfigDict) -> str:
    """A plain "dinov2" takes its size from the hub name in `model.pretrained`, and is otherwise the base size."""
    name = config.model.backbone
    return _DINOV2_SIZES.get(config.model.pretrained, "dinov2_base") if name == "dinov2" else name


def weights_source(config: ConfigDict) -> str:
    source = config.model.pretrained
    return BACKBONES.find(backbone_name(config)).weights if source == AUTO else source


def settle(config: ConfigDict) -> None:
    config.model.update(backbone=backbone_name(config), pretrained=weights_source(config))


def network(config: ConfigDict, dtype: Any) -> ME2FNet:
    BACKBONES.find(name := backbone_name(config))  # If it is unknown, say so on loading and not at the first photo.
    return from_fields(ME2FNet, config.model, remat=config.remat, dtype=dtype).clone(backbone=name)


def pretrained(config: ConfigDict, file: str) -> Weights:
    name = backbone_name(config)
    if source := file or weights_source(config):
        return load_backbone(name, source)
    if BACKBONES.find(name).weights:
        log.info("%s starts from random weights. For its own, set model.pretrained=%s.", name, AUTO)
    return {}


def frozen(config: ConfigDict, path: Path) -> bool:
    if path[0] != BACKBONE or config.model.freeze == "none":
        return False
    return config.model.freeze == "backbone" or not path[-1].startswith(ADAPTER_PREFIX)


def has_frozen_encoder(config: ConfigDict) -> bool:
    return config.model.freeze == "backbone" or (config.model.freeze == "pretrained" and not config.model.adapter_rank)


SPEC = ModelSpec(
    configure=configure,
    network=network,
    loss=lambda predictions, targets, config: from_fields(Loss, config.loss)(predictions, targets),
    depth=lambda path: DECODER_DEPTH,
    pretrained=pretrained,
    frozen=frozen,
    has_frozen_encoder=has_frozen_encoder,
    backbone=lambda config: BACKBONES.find(backbone_name(config)),
    settings={"model": ME2FNet, "loss": Loss},
    settle=settle,
)

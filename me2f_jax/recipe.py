"""ME2FNet as the trainer sees it, with the paper's recipe (section 4.1) as its defaults."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from cod_jax.backbones.dinov2 import ADAPTER_PREFIX
from cod_jax.backbones.weights import load_backbone
from cod_jax.spec import ModelSpec, Path, Weights, field_defaults, from_fields
from input_pipeline.errors import UserError
from me2f_jax.loss import Loss
from me2f_jax.network import ME2FNet

if TYPE_CHECKING:
    from ml_collections import ConfigDict

DECODER_DEPTH = 5
FREEZE_MODES = ("none", "backbone", "pretrained")
# The paper gives Adam at 1e-4. The decay and the clipping are BGNet's, whose recipe it otherwise matches.
OPTIMIZER: dict[str, Any] = {"learning_rate": 1e-4, "schedule": "polynomial", "clip_value": 0.5}

_DINOV2_SIZES = {"facebook/dinov2-small": "dinov2_small", "facebook/dinov2-large": "dinov2_large"}


def configure(config: ConfigDict) -> None:
    config.image_size = 416
    config.batch_size = 16
    config.epochs = 40
    config.model.update(field_defaults(ME2FNet), pretrained="timm/res2net50d.in1k")
    config.loss.update(field_defaults(Loss))
    config.optimizer.update(OPTIMIZER)
    config.data.keep_empty = False


def backbone_name(config: ConfigDict) -> str:
    """A plain "dinov2" takes its size from the hub name in `model.pretrained`, and is otherwise the base size."""
    name = config.model.backbone
    return _DINOV2_SIZES.get(config.model.pretrained, "dinov2_base") if name == "dinov2" else name


def network(config: ConfigDict, dtype: Any) -> ME2FNet:
    if config.model.freeze not in FREEZE_MODES:
        raise UserError(f"model.freeze is {config.model.freeze!r}; choose one of {', '.join(FREEZE_MODES)}.")
    if not 0 <= config.model.neck_dropout < 1:
        raise UserError(f"model.neck_dropout is {config.model.neck_dropout}; give a share below 1, such as 0.2.")
    if not config.model.mask_gain > 0:
        raise UserError(f"model.mask_gain is {config.model.mask_gain}, but must be above 0.")
    return from_fields(ME2FNet, config.model, remat=config.remat, dtype=dtype).clone(backbone=backbone_name(config))


def depth(path: Path) -> int:
    """0 for the backbone's stem, 1 to 4 for its stages, 5 for all that follows."""
    if path[0] != "backbone":
        return DECODER_DEPTH
    if path[1].startswith("stage"):
        return int(path[1].removeprefix("stage")[0])
    return DECODER_DEPTH - 1 if path[1] == "norm" else 0


def pretrained(config: ConfigDict, file: str) -> Weights:
    source = file or config.model.pretrained
    return load_backbone(backbone_name(config), source) if source else {}


def frozen(config: ConfigDict, path: Path) -> bool:
    if path[0] != "backbone" or config.model.freeze == "none":
        return False
    return config.model.freeze == "backbone" or not path[-1].startswith(ADAPTER_PREFIX)


def has_frozen_encoder(config: ConfigDict) -> bool:
    return config.model.freeze == "backbone" or (config.model.freeze == "pretrained" and not config.model.adapter_rank)


SPEC = ModelSpec(
    configure=configure,
    network=network,
    loss=lambda predictions, targets, config: from_fields(Loss, config.loss)(predictions, targets),
    depth=depth,
    pretrained=pretrained,
    frozen=frozen,
    has_frozen_encoder=has_frozen_encoder,
)

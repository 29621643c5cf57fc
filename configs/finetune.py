"""The shipped model, trained further on your own photos. Its backbone stays frozen, so a CPU will do.

`--config.init_from=fast`, or a run or an export of ME2FNet, starts from that model and takes its network.
"""

import contextlib

from ml_collections import ConfigDict

from cod_jax.config import load_config
from cod_jax.storage.saved_model import read_config
from input_pipeline.errors import UserError

TRAINING_FIELDS = {"freeze", "neck_dropout", "mask_bias", "mask_gain"}
"""The `model` fields that do not shape the network."""


def get_config(init_from: str = "shipped") -> ConfigDict:
    config = load_config("me2f_dinov2")
    config.init_from = init_from
    with contextlib.suppress(UserError):  # A run that resumes no longer needs that model, and a new one will say so.
        take_network(config, read_config(init_from))
    config.optimizer.update(learning_rate=4e-3, warmup_steps=10)
    config.augment.flip = True
    # Views and crops follow the masks, so correcting a mask would call for new features.
    config.data.update(val=0.1, keep_empty=True, views=0, negatives=0.0)
    config.epochs = 10
    return config


def take_network(config: ConfigDict, start: ConfigDict) -> None:
    if start.model.name == config.model.name:
        if start.model.backbone != "dinov2_base":
            config.update(image_size=start.image_size, search=start.search)
            config.data.edge_width = start.data.edge_width
        config.model.update({name: value for name, value in start.model.items() if name not in TRAINING_FIELDS})

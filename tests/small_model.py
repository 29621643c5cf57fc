"""A model that compiles in a second and has BatchNorm, for tests of the trainer. It is also its own launch file."""

import flax.linen as nn

from cod_jax import ModelSpec, Predictions, losses
from cod_jax.config import default_config
from cod_jax.layers import Conv, ConvNorm


class Small(nn.Module):
    width: int
    dropout: float

    @nn.compact
    def __call__(self, images, train):
        x = ConvNorm(self.width, 3, name="stem")(images / 255, train)
        x = nn.Dropout(self.dropout, deterministic=not train)(x)
        return Predictions(Conv(1, name="head")(x)[..., 0])


def configure(config):
    config.model.update(width=4, dropout=0.0)
    config.optimizer.update(learning_rate=0.02, schedule="cosine")
    config.augment.translate = 0.1
    config.data.update(train="synthetic:16", val="synthetic:6", test="synthetic:7")
    config.update(image_size=32, batch_size=8, steps=12, log_every=1)


def get_config():
    return default_config("small")


SPEC = ModelSpec(
    configure=configure,
    network=lambda config, dtype: Small(config.model.width, config.model.dropout),
    loss=lambda predictions, targets, config: losses.cross_entropy(predictions.mask, targets["mask"]),
)

"""Finding a config's mistakes without training it."""

import jax
import jax.numpy as jnp
from ml_collections import ConfigDict

from cod_jax import runtime
from cod_jax.config import preprocessing_of
from cod_jax.layers.target import tracing_for
from cod_jax.optim.optimizer import OptimizerSettings
from cod_jax.spec import find_spec, from_fields
from input_pipeline.augmentation import Augmentation


def rehearse(config: ConfigDict) -> None:
    """Builds the settings and traces the network and loss, which is where choices are checked. Nothing is compiled."""
    from_fields(OptimizerSettings, config.optimizer)
    from_fields(Augmentation, config.augment)
    spec = find_spec(config.model.name)
    network = spec.network(config, runtime.compute_dtype(config.dtype))

    def loss(images: jax.Array) -> jax.Array:
        predictions, _ = network.init_with_output(jax.random.key(0), images, False)
        return spec.loss(predictions, dict.fromkeys(("mask", "edge"), jnp.zeros(images.shape[:3])), config)

    with tracing_for("plain"):
        jax.eval_shape(loss, jax.ShapeDtypeStruct((1, *preprocessing_of(config).shape), jnp.uint8))

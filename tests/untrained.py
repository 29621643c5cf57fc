"""Exports of the small model with seeded weights, for tests that need a model but not its training."""

import jax
import jax.numpy as jnp
import numpy as np

from cod_jax.inference.export import write_export
from cod_jax.spec import find_spec
from cod_jax.storage.saved_model import SavedModel
from tests.configs import small


def write_untrained(folder, seed=0, config=None):
    """Its masks differ from photo to photo, and from seed to seed."""
    config, random = config or small(), np.random.default_rng(seed)
    network = find_spec(config.model.name).network(config, jnp.float32)
    shapes = jax.eval_shape(lambda: network.init(jax.random.key(0), jnp.zeros((1, 32, 32, 3), jnp.uint8), False))

    def values(path, leaf):
        drawn = random.normal(0, 0.5, leaf.shape) if path[-1].key == "kernel" else random.uniform(0.2, 0.6, leaf.shape)
        return drawn.astype(np.float32)

    write_export(SavedModel(str(folder), config, jax.tree.map_with_path(values, shapes), None, {}), folder)
    return folder

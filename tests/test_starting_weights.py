"""A new run's random weights, also where a network transforms its modules."""

import flax.linen as nn
import jax
import numpy as np
import pytest

from cod_jax import trees
from cod_jax.config import resolved
from cod_jax.training.initialization import describe, random_variables
from cod_jax.training.learner import Learner
from cod_jax.training.weights import new_start
from tests.configs import tiny_unet


class Block(nn.Module):
    @nn.compact
    def __call__(self, x, _):
        return nn.Dense(3)(x), None


def test_remat_does_not_change_where_a_run_starts():
    plain, saving = (new_start(Learner(resolved(tiny_unet({"remat": remat})))).trained for remat in (False, True))
    assert all(isinstance(leaf, np.ndarray) for leaf in jax.tree.leaves(saving))
    np.testing.assert_equal(saving, plain)


@pytest.mark.parametrize(
    "block", [nn.remat(Block), nn.scan(Block, variable_axes={"params": 0}, split_rngs={"params": True}, length=2)]
)
def test_a_network_may_transform_its_own_modules(block):
    class Network(nn.Module):
        @nn.compact
        def __call__(self, images, train):
            return block(name="block")(nn.Dense(3, name="stem")(images / 255), None)

    found = trees.flatten(random_variables(Network(), (4, 4, 3), 0))
    assert not trees.misfits(found, trees.flatten(describe(Network(), (4, 4, 3))[0]))
    assert all(isinstance(leaf, np.ndarray) for leaf in found.values())
    assert found["params/block/Dense_0/kernel"].std() > 0.1

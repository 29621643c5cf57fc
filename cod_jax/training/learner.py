"""What a config says to train: the network, its objective, the parts that may change, and their optimiser."""

import functools

import jax
import jax.numpy as jnp
from ml_collections import ConfigDict

from cod_jax import runtime, trees
from cod_jax.config import preprocessing_of
from cod_jax.layers.target import tracing_for
from cod_jax.optim.optimizer import Optimizer, OptimizerSettings, make_optimizer
from cod_jax.spec import find_spec, from_fields
from cod_jax.training.initialization import describe
from cod_jax.training.objective import Objective
from cod_jax.trees import Tree


class Learner:
    """It holds no weights. `shapes` are those of all the variables."""

    def __init__(self, config: ConfigDict) -> None:
        self.config, self.spec = config, find_spec(config.model.name)
        self.dtype = runtime.compute_dtype(config.dtype)
        self.network = self.spec.network(config, self.dtype)
        self.image_shape = preprocessing_of(config).shape
        self._settings = from_fields(OptimizerSettings, config.optimizer)
        self.shapes, self._attention_blocks = describe(self.network, self.image_shape)
        self.objective = Objective(
            self.network,
            lambda predictions, targets: self.spec.loss(predictions, targets, config),
            self.spec.depth_for(config),
            self.dtype,
            runtime.rounding(config.dtype, self.shapes, self.image_shape),
        )

    def split(self, variables: Tree) -> tuple[Tree, Tree]:
        """The variables that train, and those that are frozen."""
        is_frozen = functools.partial(self.spec.frozen, self.config)
        return (
            trees.select(variables, lambda path: not is_frozen(path[1:])),
            trees.select(variables, lambda path: is_frozen(path[1:])),
        )

    def cycle_steps(self, total_steps: int) -> int:
        """The length of the deepest group's cycle of learning rates."""
        names = trees.flatten(self.split(self.shapes)[0]["params"])
        deepest = max(self.objective.depth(tuple(name.split("/"))) for name in names)
        return self._settings.cycle_length(deepest, total_steps)

    def optimizer(self, total_steps: int, params: Tree) -> Optimizer:
        return make_optimizer(self._settings, total_steps, params, self.objective.depth, self._attention_blocks)

    def rehearse(self) -> None:
        """Traces the loss, which is where its choices are checked. Nothing is compiled."""
        image, mask = (
            jax.ShapeDtypeStruct((1, *shape), jnp.uint8) for shape in (self.image_shape, self.image_shape[:2])
        )
        with tracing_for("plain"):
            batch = {"image": image, "mask": mask, "edge": mask}
            jax.eval_shape(functools.partial(self.objective, train=False), self.shapes, batch)

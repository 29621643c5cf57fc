"""All that a training step changes, in a few flat buffers, and its form in a checkpoint."""

from collections.abc import Mapping
from typing import Any

import flax.struct
import jax
import numpy as np

from cod_jax import runtime, trees
from cod_jax.optim.optimizer import Optimizer
from cod_jax.optim.packing import Buffers, Packing
from cod_jax.trees import Tree

NO_BAD_STEP = -1


class TrainState(flax.struct.PyTreeNode):
    """Frozen variables travel beside it, and have no optimiser state.

    The dropout's seed is here, as data, so that a sweep's seeds share one compiled step.
    """

    step: Any
    params: Buffers
    batch_stats: Buffers
    opt_state: Any
    first_bad_step: Any
    seed: Any
    param_packing: Packing = flax.struct.field(pytree_node=False)
    stats_packing: Packing = flax.struct.field(pytree_node=False)

    @classmethod
    def create(
        cls,
        variables: Tree,
        optimizer: Optimizer,
        seed: int = 0,
        step: int = 0,
        saved: Mapping[str, np.ndarray] | None = None,
    ) -> "TrainState":
        """On the host. `saved` is the optimiser's state as `to_host` gave it; without it the optimiser starts anew."""
        stats = variables.get("batch_stats", {})
        stats_packing = Packing.of(stats, lambda name, leaf: f"all {leaf.dtype}")
        params = optimizer.packing.pack(variables["params"])
        if saved is None:
            with jax.default_device(runtime.host_device()):
                opt_state = jax.device_get(jax.jit(optimizer.transform.init)(params))
        else:
            like = jax.eval_shape(optimizer.transform.init, params)
            opt_state = jax.tree.map_with_path(lambda path, _: _from_saved(optimizer.packing, path, saved), like)
        return cls(
            step=np.array(step, np.int32),
            params=params,
            batch_stats=stats_packing.pack(stats),
            opt_state=opt_state,
            first_bad_step=np.array(NO_BAD_STEP, np.int32),
            seed=np.array(seed % 2**32, np.uint32),
            param_packing=optimizer.packing,
            stats_packing=stats_packing,
        )

    @property
    def variables(self) -> Tree:
        """As the network takes them. Outside a step, use `to_host`: a device would cut out each array in turn."""
        return {
            "params": self.param_packing.unpack(self.params),
            "batch_stats": self.stats_packing.unpack(self.batch_stats),
        }

    def to_host(self) -> tuple[Tree, dict[str, np.ndarray]]:
        """The variables, and the optimiser's state by flat name. Neither depends on how the buffers are packed."""
        state = jax.device_get(self)
        saved: dict[str, np.ndarray] = {}
        for path, leaf in jax.tree.leaves_with_path(state.opt_state):
            prefix, last = _name(path[:-1]), _name(path[-1:])
            arrays = trees.flatten(self.param_packing.unpack({last: leaf})) or {last: leaf}
            saved |= {f"{prefix}/{name}": array for name, array in arrays.items()}
        return state.variables, saved


def _name(path: tuple[Any, ...]) -> str:
    return jax.tree_util.keystr(path, simple=True, separator="/")


def _from_saved(packing: Packing, path: tuple[Any, ...], saved: Mapping[str, np.ndarray]) -> np.ndarray:
    """One leaf of the optimiser's state: a buffer with a value for each parameter in it, or else a single array."""
    prefix, last = _name(path[:-1]), _name(path[-1:])
    part = packing.only(last)
    if not part.buffers:
        return saved[f"{prefix}/{last}"]
    return part.pack({name: saved[f"{prefix}/{name}"] for name in part.names()})[last]

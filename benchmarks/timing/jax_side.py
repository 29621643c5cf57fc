"""Our side: the training step that `cod train` runs, and the network with folded weights."""

import types
from collections.abc import Callable
from typing import Any

import jax
from jax.stages import Lowered

from benchmarks.timing.cases import DINOV2_FIELDS, Case, Workload
from camo_unet_jax import recipe as camo_unet
from cod_jax import trees
from cod_jax.inference.folding import fold
from cod_jax.layers.target import compiler_options
from cod_jax.optim.optimizer import OptimizerSettings, make_optimizer
from cod_jax.runtime import compute_dtype, keep_freed_memory
from cod_jax.sharding import batch_sharding, data_mesh, replicated
from cod_jax.training.initialization import random_variables
from cod_jax.training.step import Objective, TrainState, make_train_step
from cod_jax.trees import Tree
from me2f_jax import recipe as me2f

TOTAL_STEPS = 10_000
RECIPES = {"me2f": me2f, "me2f_dinov2": me2f, "camo_unet": camo_unet}


def make_objective(model: str, dtype: Any) -> Objective:
    if model == "camo_unet":
        network = camo_unet.CamoUNet(dtype=dtype)
    else:
        network = me2f.ME2FNet(**(DINOV2_FIELDS if model == "me2f_dinov2" else {}), dtype=dtype)
    return Objective(network, RECIPES[model].Loss(), RECIPES[model].SPEC.depth)


def prepare(case: Case, devices: int) -> Callable[[], Workload]:
    """Puts weights and inputs on the devices. The function returned does all the compiling."""
    keep_freed_memory()
    jax.config.update("jax_enable_compilation_cache", False)
    if devices > jax.device_count():
        raise ValueError(f"{devices} devices were asked for, and there are {jax.device_count()}.")
    objective = make_objective(case.model, compute_dtype())
    variables = random_variables(objective.network, case.image_shape, 0)
    if case.mode == "train":
        return _training(case, objective, variables, devices)
    return _inference(case, objective, variables)


def _training(case: Case, objective: Objective, variables: Tree, devices: int) -> Callable[[], Workload]:
    recipe, mesh = RECIPES[case.model], data_mesh(jax.devices()[:devices])
    config = types.SimpleNamespace(model=objective.network)
    frozen = trees.select(variables, lambda path: recipe.SPEC.frozen(config, path[1:]))
    trained = trees.select(variables, lambda path: not recipe.SPEC.frozen(config, path[1:]))
    optimizer = make_optimizer(OptimizerSettings(**recipe.OPTIMIZER), TOTAL_STEPS, trained["params"], objective.depth)
    with jax.default_device(jax.devices("cpu")[0]):  # An accelerator would compile a kernel for each shape of zeros.
        state = jax.device_get(TrainState.create(trained, optimizer))
    state, frozen = jax.device_put((state, frozen), replicated(mesh))
    batch = jax.device_put(case.random_batch(devices), batch_sharding(mesh))

    def step(compiled: Any) -> Any:
        nonlocal state
        state, scalars = compiled(state, frozen, batch)
        return scalars

    return lambda: _workload(make_train_step(objective, optimizer, mesh).lower(state, frozen, batch), step)


def _inference(case: Case, objective: Objective, variables: Tree) -> Callable[[], Workload]:
    network = objective.network
    inputs = fold(network, variables, case.image_shape), case.random_batch()["image"]
    inputs = jax.device_put(inputs, jax.devices()[0])
    predict = jax.jit(
        lambda folded, images: network.apply(folded, images, False).mask, compiler_options=compiler_options()
    )
    return lambda: _workload(predict.lower(*inputs), lambda compiled: compiled(*inputs))


def _workload(lowered: Lowered, step: Callable[[Any], Any]) -> Workload:
    compiled = lowered.compile()

    def run(count: int) -> None:
        for _ in range(count):
            result = step(compiled)
        jax.block_until_ready(result)

    def device_bytes() -> int:
        sizes = compiled.memory_analysis()
        new_outputs = sizes.output_size_in_bytes - sizes.alias_size_in_bytes
        return sizes.argument_size_in_bytes + sizes.temp_size_in_bytes + new_outputs

    details = {
        "device": jax.devices()[0].device_kind,
        "version": f"jax {jax.__version__}",
        "dtype": str(compute_dtype()),
    }
    return Workload(run, details, device_bytes, compiled.as_text)

"""Our side: the training step that `cod train` runs, and the network with folded weights."""

import dataclasses
import functools
import types
from collections.abc import Callable
from typing import Any

import jax
from jax.sharding import Mesh, NamedSharding
from jax.stages import Lowered

from benchmarks.timing.cases import DINOV2_FIELDS, Case, Workload
from camo_unet_jax import recipe as camo_unet
from cod_jax import runtime, trees, tuning
from cod_jax.inference.folding import fold
from cod_jax.optim.optimizer import OptimizerSettings, make_optimizer
from cod_jax.runtime import compute_dtype
from cod_jax.sharding import batch_sharding, data_mesh, replicated
from cod_jax.training.initialization import random_variables
from cod_jax.training.objective import Objective
from cod_jax.training.state import TrainState
from cod_jax.training.step import make_train_step
from cod_jax.trees import Tree
from me2f_jax import recipe as me2f

TOTAL_STEPS = 10_000
RECIPES = {"me2f": me2f, "me2f_dinov2": me2f, "camo_unet": camo_unet}


def make_objective(model: str, dtype: Any) -> Objective:
    if model == "camo_unet":
        network = camo_unet.CamoUNet(dtype=dtype)
    else:
        network = me2f.ME2FNet(**(DINOV2_FIELDS if model == "me2f_dinov2" else {}), dtype=dtype)
    return Objective(
        network, RECIPES[model].Loss(), RECIPES[model].SPEC.depth_for(types.SimpleNamespace(model=network)), dtype
    )


def program(
    case: Case,
    objective: Objective,
    variables: Tree,
    mesh: Mesh,
    per_device_statistics: bool = False,
    abstract: bool = False,
) -> tuple[Any, tuple[Any, ...], tuple[NamedSharding, ...]]:
    """The jitted function, its inputs, and where each goes. With `abstract`, folded weights are only shapes."""
    network, batch = objective.network, case.random_batch(mesh.size)
    if case.mode == "infer":
        rounded = runtime.rounding("auto", variables)
        quantised = case.model == "me2f_dinov2" and tuning.uses("int8")
        prepare = functools.partial(fold, network, image_shape=case.image_shape, rounded=rounded, quantised=quantised)
        predict = runtime.jit(
            lambda folded, images: network.apply(folded, images, False).mask, objective.dtype, rounded
        )
        folded = jax.eval_shape(jax.disable_jit()(prepare), variables) if abstract else prepare(variables)
        return predict, (folded, batch["image"]), (replicated(mesh), batch_sharding(mesh))
    recipe, config = RECIPES[case.model], types.SimpleNamespace(model=network)
    frozen = trees.select(variables, lambda path: recipe.SPEC.frozen(config, path[1:]))
    trained = trees.select(variables, lambda path: not recipe.SPEC.frozen(config, path[1:]))
    optimizer = make_optimizer(OptimizerSettings(**recipe.OPTIMIZER), TOTAL_STEPS, trained["params"], objective.depth)
    objective = dataclasses.replace(objective, rounding=runtime.rounding("auto", variables, case.image_shape))
    step = make_train_step(objective, optimizer, mesh, per_device_statistics=per_device_statistics)
    state = TrainState.create(trained, optimizer)
    return step, (state, frozen, batch), (replicated(mesh), replicated(mesh), batch_sharding(mesh))


def prepare(case: Case, devices: int) -> Callable[[], Workload]:
    """Puts weights and inputs on the devices. The function returned does all the compiling."""
    runtime.tune_allocator()
    jax.config.update("jax_enable_compilation_cache", False)
    if devices > jax.device_count():
        raise ValueError(f"{devices} devices were asked for, and there are {jax.device_count()}.")
    objective = make_objective(case.model, compute_dtype())
    variables = random_variables(objective.network, case.image_shape, 0)
    function, inputs, shardings = program(case, objective, variables, data_mesh(jax.devices()[:devices]))
    first, *others = jax.device_put(inputs, shardings)

    def step(compiled: Any) -> Any:
        nonlocal first
        result = compiled(first, *others)
        if case.mode == "train":
            first, result = result
        return result

    return lambda: _workload(function.lower(first, *others), step)


def device_bytes(compiled: Any) -> int:
    sizes = compiled.memory_analysis()
    new_outputs = sizes.output_size_in_bytes - sizes.alias_size_in_bytes
    return sizes.argument_size_in_bytes + sizes.temp_size_in_bytes + new_outputs


def _workload(lowered: Lowered, step: Callable[[Any], Any]) -> Workload:
    compiled = lowered.compile()

    def run(count: int) -> None:
        for _ in range(count):
            result = step(compiled)
        jax.block_until_ready(result)

    details = {
        "device": jax.devices()[0].device_kind,
        "version": f"jax {jax.__version__}",
        "dtype": str(compute_dtype()) + " with bfloat16 products" * runtime.rounds_products("auto"),
    }
    return Workload(run, details, lambda: device_bytes(compiled), compiled.as_text)

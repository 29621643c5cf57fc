"""Checks that a peer and our network give the same outputs and loss from the same weights, in float32."""

from collections.abc import Sequence

import jax
import numpy as np
import torch

from benchmarks.peers.weights import load_variables
from benchmarks.seeded import relative_error, seeded_variables
from benchmarks.timing.cases import Case
from benchmarks.timing.jax_side import make_objective
from benchmarks.timing.torch_side import Loss, make_peer, to_tensors
from cod_jax.training.initialization import describe
from cod_jax.training.objective import Objective
from cod_jax.trees import Tree
from input_pipeline.batch_type import Batch

TOLERANCE = 1e-3
BATCH, SIZE = 4, 112


def our_results(objective: Objective, variables: Tree, batch: Batch, train: bool) -> list[jax.Array]:
    """The outputs in a peer's order, then the loss."""
    found, _ = objective.network.apply(variables, batch["image"], train, mutable=["batch_stats"])
    edges = [] if found.edge is None else [found.edge]
    return [found.mask, *found.auxiliary[::-1], *edges, objective(variables, batch, train)[0]["loss"].mean()]


def check(models: Sequence[str]) -> bool:
    agreed = True
    for model in models:
        case, objective, peer = Case(model, "train", BATCH, SIZE), make_objective(model, np.float32), make_peer(model)
        variables = seeded_variables(describe(objective.network, case.image_shape)[0])
        load_variables(peer, variables)
        batch = case.varied_batch()
        images, masks, edges = to_tensors(batch)
        for train in (False, True):  # In this order, as training changes the peer's statistics.
            with jax.default_matmul_precision("highest"):
                ours = jax.jit(our_results, static_argnums=(0, 3))(objective, variables, batch, train)
            with torch.no_grad():
                theirs = [*(logits[:, 0] for logits in peer.train(train)(images)), Loss(peer)(images, masks, edges)]
            errors = np.array([relative_error(np.asarray(a), b.numpy()) for a, b in zip(ours, theirs, strict=True)])
            agreed &= (close := bool(errors.max() < TOLERANCE))
            print(
                f"{model:12} {'train' if train else 'eval':5} relative error: outputs {errors[:-1].max():.1e}, "
                f"loss {errors[-1]:.1e}  {'ok' if close else 'DIFFERENT'}",
                flush=True,
            )
    return agreed

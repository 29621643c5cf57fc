"""Muon's updates, against the singular value decomposition that it approximates."""

import jax
import numpy as np
import pytest

from cod_jax.optim.muon import ADAM_RMS, scale_by_muon
from tests.plain_layers import noise


def first_update(gradients):
    muon = scale_by_muon()
    return jax.device_get(jax.jit(muon.update)(gradients, muon.init(gradients))[0])


@pytest.mark.parametrize("shape", [(3, 3, 8, 6), (1, 1, 5, 40)], ids=["tall", "wide"])
def test_a_kernels_update_keeps_its_directions_and_levels_their_sizes(shape):
    gradient = noise(*shape) * np.geomspace(1, 20, shape[-1], dtype=np.float32)
    u, _, vt = np.linalg.svd(gradient.reshape(-1, shape[-1]), full_matrices=False)
    update = first_update({"kernel": gradient})["kernel"].reshape(-1, shape[-1])
    sizes = u.T @ update @ vt.T / (ADAM_RMS * max(update.shape) ** 0.5)
    np.testing.assert_allclose(sizes, np.diag(np.diag(sizes)), atol=1e-3)
    assert np.all((np.diag(sizes) > 0.65) & (np.diag(sizes) < 1.25))


def test_vectors_tables_and_narrow_kernels_take_adams_step():
    gradients = {"bias": noise(8), "positions": noise(8, 8), "head/kernel": noise(1, 1, 8, 1)}
    for found, gradient in zip(*map(jax.tree.leaves, (first_update(gradients), gradients)), strict=True):
        np.testing.assert_allclose(found, np.sign(gradient), atol=1e-3)

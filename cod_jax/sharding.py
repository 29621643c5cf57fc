"""Data parallelism: one mesh axis, along which only batches are split."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

DATA = "data"


def data_mesh(devices: Any = None) -> Mesh:
    """One axis over all devices, ordered so that each process holds a contiguous share of a batch."""
    devices = sorted(devices or jax.devices(), key=lambda device: (device.process_index, device.id))
    return Mesh(np.array(devices), (DATA,), axis_types=(AxisType.Auto,))


def replicated(mesh: Mesh) -> NamedSharding:
    return NamedSharding(mesh, PartitionSpec())


def batch_sharding(mesh: Mesh) -> NamedSharding:
    return NamedSharding(mesh, PartitionSpec(DATA))


def split_over_devices(function: Callable[..., Any], *batches: jax.Array, summed: bool = False) -> Any:
    """Within `jax.jit`, `function` of each device's share of the batches, for what XLA cannot share out itself.

    The result is a batch too, or if `summed` a tuple of like arrays, each added up over the devices.
    """
    mesh = jax.typeof(batches[0]).sharding.mesh
    if mesh.size <= 1 or DATA not in mesh.auto_axes:
        return function(*batches)

    def local(*shares: jax.Array) -> Any:
        return tuple(jax.lax.psum(jax.numpy.stack(function(*shares)), DATA)) if summed else function(*shares)

    share = PartitionSpec(DATA)
    results = PartitionSpec() if summed else share
    return jax.shard_map(local, mesh=mesh, in_specs=share, out_specs=results, check_vma=False)(*batches)

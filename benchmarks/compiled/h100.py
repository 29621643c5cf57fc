"""H100s that are not there. XLA compiles for them from a description, with no driver and no cuDNN."""

import contextlib
from collections.abc import Iterator
from typing import Any
from unittest import mock

import jax
from jax._src.cudnn import fused_attention_stablehlo as cudnn
from jax.experimental import topologies

from cod_jax.layers.target import Target, tracing_for

TARGET = Target("gpu", compute_capability=9.0)
BYTES_PER_SECOND = 3.35e12
FLOPS_PER_SECOND = 600e12
"""What large bfloat16 convolutions may reach. The data sheet's peak is 989."""
SECONDS_PER_LAUNCH = (2e-6, 4e-6)

_DEVICE = {
    "name": '"NVIDIA H100 80GB HBM3"',
    "cuda_compute_capability": "{ major: 9 feature_extension: ACCELERATED_FEATURES }",
    "core_count": 132,
    "fpus_per_core": 128,
    "clock_rate_ghz": 1.98,
    "threads_per_warp": 32,
    "threads_per_block_limit": 1024,
    "threads_per_core_limit": 2048,
    "registers_per_block_limit": 2**16,
    "registers_per_core_limit": 2**16,
    "block_dim_limit_x": 2**31 - 1,
    "block_dim_limit_y": 2**16 - 1,
    "block_dim_limit_z": 2**16 - 1,
    "shared_memory_per_block": 48 * 2**10,
    "shared_memory_per_block_optin": 227 * 2**10,
    "shared_memory_per_core": 228 * 2**10,
    "l2_cache_size": 50 * 2**20,
    "device_memory_size": 84_942_979_072,
    "memory_bandwidth": 3_352_320_000_000,
    **dict.fromkeys(("driver_version", "runtime_version", "compile_time_toolkit_version"), '"13.0.0"'),
    "dnn_version": '"9.12.0"',
}
_DESCRIPTION = f"""
gpu_device_info {{ {" ".join(f"{name}: {value}" for name, value in _DEVICE.items())} }}
platform_name: "CUDA" device_description_str: {_DEVICE["name"]} dnn_version_info {{ major: 9 minor: 12 }}
"""


@contextlib.contextmanager
def h100s(count: int) -> Iterator[list[Any]]:
    """The devices. Within the block, our layers and compiler options are those that a real H100 gets."""
    jax.devices()  # Registers the CUDA plug-in.
    topology = topologies.get_topology_desc(platform="cuda", target_config=_DESCRIPTION, topology=f"1x1x{count}")
    with (
        tracing_for(TARGET),
        # JAX's flash attention asks the machine.
        mock.patch.object(cudnn, "check_cudnn_version", lambda: 91200),
        mock.patch.object(cudnn, "check_compute_capability", lambda least: float(least) <= TARGET.compute_capability),
    ):
        yield topology.devices

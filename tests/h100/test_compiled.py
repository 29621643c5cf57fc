"""The real steps compile for an H100, with the product's own options. `.ci/run` runs these through `.ci/h100`."""

import jax
import jax.numpy as jnp
import pytest

from benchmarks.compiled import h100
from benchmarks.compiled.counts import count, lower
from benchmarks.timing.cases import Case
from cod_jax import runtime
from cod_jax.layers.attention import multi_head_attention
from cod_jax.sharding import batch_sharding, data_mesh


def compiled(case, devices=1, per_device_statistics=False):
    counts = count(lower(Case.parse(case), devices, per_device_statistics))
    assert counts["can_be_cached"]
    assert (counts["all_reduces"] > 0) == (devices > 1 and "train" in case)
    return counts


def test_the_papers_step_keeps_within_its_budget():
    counts = compiled("me2f:train")
    assert counts["launches"] <= 2100 and counts["bytes"] <= 38e9
    assert counts["flops"] == pytest.approx(3.0e12, rel=0.05)


@pytest.mark.parametrize(
    ("case", "devices"), [("me2f:train:2:128", 8), ("camo_unet:train:2:64", 1), ("camo_unet:train:2:64", 8)]
)
def test_a_papers_step_runs_on_cudnn(case, devices):
    assert compiled(case, devices)["kinds"]["cuDNN convolutions"]["launches"] > 50


def test_per_device_statistics_leave_no_chain_of_all_reduces():
    assert compiled("camo_unet:train:2:64", 8, per_device_statistics=True)["all_reduces_in_one_chain"] == 1


@pytest.mark.parametrize("devices", [1, 8])
def test_each_block_of_dinov2_takes_flash_attention(devices):
    assert compiled("me2f_dinov2:train:2:112", devices)["kinds"]["Flash attention"]["launches"] == 12


@pytest.mark.parametrize("devices", [1, 8])
def test_flash_attentions_gradient_gets_each_devices_own_shapes(devices):
    with h100.h100s(devices) as gpus:
        x = jax.ShapeDtypeStruct((2 * devices, 65, 128), jnp.bfloat16, sharding=batch_sharding(data_mesh(gpus)))
        gradient = jax.grad(lambda x: multi_head_attention(x, x, x, heads=2).sum())
        text = runtime.jit(gradient, jnp.bfloat16).lower(x).compile().as_text()
    (call,) = (line for line in text.splitlines() if "fmhaSoftmaxBackward" in line and "custom-call" in line)
    assert "bf16[2,66,2,64]" in call and "s32[2]" in call and "s32[16]" not in call

"""What the runtime decides for each kind of device. No accelerator is needed, as it asks `target()`."""

import fnmatch

import jax
import jax.numpy as jnp
import pytest

from cod_jax import compiled_programs, runtime, tuning
from cod_jax.layers.target import Target, tracing_for

V100, T4, A100 = (Target("gpu", capability) for capability in (7.0, 7.5, 8.0))


@pytest.mark.parametrize(
    ("chosen", "expected"),
    [("cpu", "float32"), (V100, "float32"), (T4, "float32"), (A100, "bfloat16"), ("tpu", "bfloat16")],
)
def test_auto_is_bfloat16_only_where_the_hardware_has_it(chosen, expected):
    with tracing_for(chosen):
        assert runtime.compute_dtype() == expected


@pytest.mark.parametrize("chosen", [A100, "tpu"])
@pytest.mark.parametrize("dtype", [jnp.float32, jnp.bfloat16])
def test_float32_products_are_not_rounded_on_an_accelerator(chosen, dtype):
    x = jax.ShapeDtypeStruct((2, 2), dtype)
    with tracing_for(chosen):
        assert ("HIGHEST" in runtime.jit(lambda a, b: a @ b, dtype).lower(x, x).as_text()) == (dtype == jnp.float32)


@pytest.mark.parametrize(
    ("chosen", "processes", "kept"), [(A100, 1, True), (A100, 2, False), ("tpu", 2, True), ("cpu", 2, True)]
)
def test_several_gpu_hosts_use_no_compile_cache(chosen, processes, kept, monkeypatch):
    calls = []
    monkeypatch.setattr(jax, "process_count", lambda: processes)
    monkeypatch.setattr(compiled_programs, "keep_compiled_programs", lambda: calls.append(1))
    monkeypatch.setattr(jax.config, "update", lambda *setting: calls.append(setting))
    with tracing_for(chosen):
        runtime.prepare_process.__wrapped__()
    assert calls == [1 if kept else ("jax_enable_compilation_cache", False)]


def test_host_work_goes_to_the_accelerator_when_jax_has_no_cpu(monkeypatch):
    def local_devices(backend=None):
        if backend == "cpu":
            raise RuntimeError("Unknown backend cpu")
        return ["gpu"]

    monkeypatch.setattr(jax, "local_devices", local_devices)
    assert runtime.host_device() == "gpu"


@pytest.mark.parametrize(
    ("chosen", "files", "platforms", "visible", "warns"),
    [
        ("cpu", ["/dev/nvidia0"], "", "0", True),
        ("cpu", [], "", "0", False),
        ("cpu", ["/dev/nvidia0"], "cpu", "0", False),
        ("cpu", ["/dev/nvidia0"], "", "", False),
        (A100, ["/dev/nvidia0"], "", "0", False),
    ],
)
def test_a_gpu_that_jax_cannot_use_is_named(chosen, files, platforms, visible, warns, monkeypatch, caplog):
    monkeypatch.setattr(tuning.glob, "glob", lambda pattern: fnmatch.filter(files, pattern))
    monkeypatch.setenv("JAX_PLATFORMS", platforms)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    with tracing_for(chosen):
        runtime.warn_of_unused_gpu()
    assert ("cuda12" in caplog.text) == warns

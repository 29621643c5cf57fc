"""A command uses a kept trace, and never one that other code or settings made."""

import functools

import jax
import numpy as np
import pytest

import cod_jax
from cod_jax import compiled_programs, runtime
from cod_jax.inference import traces
from cod_jax.inference.compiled import CompiledNetwork
from cod_jax.inference.model import _is_built_in
from cod_jax.layers.target import Rounding
from tests import small_model
from tests.untrained import write_untrained


@pytest.fixture
def source(tmp_path, monkeypatch):
    """The one source file of a command on one device, which has a cache of its own."""
    (file := tmp_path / "traced_package" / "__init__.py").parent.mkdir()
    file.write_text("width = 1")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(traces, "PACKAGES", ["traced_package"])
    monkeypatch.setattr(traces, "_sources_at_start", None)
    monkeypatch.setattr(jax, "device_count", lambda: 1)
    monkeypatch.setattr(compiled_programs, "own_store", lambda: compiled_programs.ProgramStore(tmp_path))
    traces.keep_traces()
    return file


def scaled(factor, settings="same", size=2, rounding=Rounding.NONE):
    """The factor that took effect, which is an earlier call's if that one's trace was used."""
    function = runtime.jit(traces.kept(lambda x: x * factor, settings), np.float32, rounding)
    return function(np.ones(size, np.float32))[0]


def test_a_trace_serves_only_the_same_settings(source, monkeypatch):
    assert [scaled(2), scaled(3)] == [2, 2]
    assert [scaled(4, "other"), scaled(5, None), scaled(6, size=3), scaled(7, rounding=Rounding.DENSE)] == [4, 5, 6, 7]
    monkeypatch.setenv("COD_JAX_WITHOUT", "winograd")
    assert scaled(8) == 8
    monkeypatch.setattr(jax, "__version__", "next")
    assert scaled(9) == 9


def test_edited_code_is_traced_again(source):
    assert scaled(2) == 2
    source.write_text("width = 2")
    traces.keep_traces()
    assert scaled(3) == 3


def test_code_that_is_edited_while_a_command_runs_leaves_no_trace(source):
    source.write_text("width = 2")
    assert [scaled(2), scaled(3)] == [2, 3]


def test_a_damaged_trace_is_made_again(source, tmp_path):
    scaled(2)
    (entry,) = tmp_path.rglob("*.compiled")
    entry.write_bytes(entry.read_bytes()[:-9])
    assert [scaled(3), scaled(4)] == [3, 3]


def test_only_our_own_networks_are_kept(source, tmp_path):
    cod_jax.load(write_untrained(tmp_path / "model"), code=small_model.__file__)
    assert [scaled(2), scaled(3)] == [2, 3]
    config = cod_jax.load_config("quickstart")
    assert _is_built_in(config) and not _is_built_in(small_model.get_config())
    config.model.backbone = "from_a_plug_in"
    assert not _is_built_in(config)


def test_a_kept_network_takes_the_weights_that_it_is_given(source, monkeypatch):
    network, images = small_model.Small(4, 0.0), np.random.default_rng(0).integers(0, 256, (1, 8, 8, 3), np.uint8)
    first, second = (network.init(jax.random.key(seed), jax.numpy.asarray(images), False) for seed in (0, 1))
    compiled = functools.partial(CompiledNetwork, network, shape=(8, 8, 3), dtype="float32", source="")
    expected = compiled(second)(images)["mask"]
    compiled(first, settings="same")(images)
    monkeypatch.setattr(small_model.Small, "apply", None)
    np.testing.assert_array_equal(compiled(second, settings="same")(images)["mask"], expected)

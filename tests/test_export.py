"""`cod export`. Each format checks itself, so an export that succeeds has agreed with the JAX model."""

import collections
import dataclasses
import functools
import importlib.util
import json
import shutil
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

import cod_jax
from cod_jax.backbones import dinov2_specs, resnet, resnet_specs
from cod_jax.cli import main
from cod_jax.config import load_config, preprocessing_of, resolved
from cod_jax.inference.export import write_export
from cod_jax.inference.graphs import GRAPH_FORMATS
from cod_jax.inference.output import Output
from cod_jax.spec import find_spec
from cod_jax.storage.export_folder import write_export_files
from cod_jax.storage.saved_model import SavedModel, read_model
from cod_jax.training.initialization import describe
from cod_jax.weight_files import read_weights
from tests import plugin
from tests.configs import tiny_me2f, tiny_unet

HAS_ONNX = all(map(importlib.util.find_spec, ("jax2onnx", "onnxruntime")))
needs_onnx = pytest.mark.skipif(not HAS_ONNX, reason="needs the onnx extra: pip install 'cod-jax[onnx]'")
PHOTO = np.random.default_rng(0).integers(256, size=(40, 50, 3), dtype=np.uint8)
OWN_NETWORK = """
from cod_jax.config import default_config
from tests.small_model import SPEC

MODELS = {"exported_from_a_file": SPEC}

def get_config():
    return default_config("exported_from_a_file")
"""


def export(model, out, *arguments):
    return main(["export", f"--model={model}", f"--out={out}", *arguments])


def untrained(config, folder):
    """No weight is left at its starting 0 or 1, where a converter could drop it unnoticed."""
    config, random = resolved(config), np.random.default_rng(0)

    def draw(leaf):
        if leaf.ndim == 1:
            return random.uniform(0.2, 1, leaf.shape).astype(np.float32)
        return random.normal(0, np.prod(leaf.shape[:-1]) ** -0.5, leaf.shape).astype(np.float32)

    shapes, _ = describe(find_spec(config.model.name).network(config, np.float32), preprocessing_of(config).shape)
    write_export(SavedModel("", config, jax.tree.map(draw, shapes), None, {"step": 0}), folder)
    return folder


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.fixture
def tiny(tmp_path_factory, monkeypatch):
    """An export of the plug-in model, which compiles in a moment."""
    plugin.install(tmp_path_factory.mktemp("site"), monkeypatch)
    return untrained(load_config(plugin.LAUNCH, plugin.SMALL), tmp_path_factory.mktemp("tiny"))


def test_an_export_holds_the_runs_weights_and_none_of_its_paths(tiny_run, tmp_path):
    saved = read_model(tiny_run)
    saved.config.model.pretrained = "weights/resnet.pth"
    saved.config.teacher = "clients/acme/run"
    saved.config.init_from = saved.config.data.train = str(tmp_path)
    write_export(saved, tmp_path / "out")
    record = (tmp_path / "out" / "model.json").read_text()
    assert str(tmp_path) not in record and "resnet.pth" not in record and "acme" not in record
    reread = read_model(tmp_path / "out")
    jax.tree.map(np.testing.assert_array_equal, reread.variables, saved.variables)
    assert reread.training == saved.training


@needs_onnx
def test_me2fnet_as_onnx(tiny_run, tmp_path):
    import onnxruntime

    assert export(tiny_run, tmp_path, "--onnx", "--half") == 0
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx", providers=["CPUExecutionProvider"])
    assert [(x.name, x.shape) for x in session.get_inputs()] == [("images", ["batch", 32, 32, 3])]
    model = cod_jax.load(tiny_run)
    (logits,) = session.run(["logits"], {"images": np.stack([model.preprocessing.image(PHOTO)] * 2)})
    np.testing.assert_allclose(Output({"mask": logits[1]}, PHOTO.shape).probability(), model.predict(PHOTO), atol=1e-4)
    assert not any(b".py" in content for name, content in contents(tmp_path).items() if name != "weights.safetensors")


@pytest.mark.parametrize("graph", ["stablehlo", pytest.param("onnx", marks=needs_onnx)])
def test_camo_unet_as_a_graph(tmp_path, graph):
    assert export(untrained(tiny_unet(), tmp_path / "model"), tmp_path / "out", f"--{graph}") == 0
    assert str(Path(cod_jax.__file__).parents[1]).encode() not in (tmp_path / "out" / f"model.{graph}").read_bytes()


@needs_onnx
@pytest.mark.parametrize(
    ("backbone", "where", "shrunk", "rank"),
    [
        ("res2net50", (resnet_specs, "RES2NET50"), ((resnet.Res2NetBlock, (1, 1, 1, 1)), {"width": 8}), 0),
        ("dinov2_base", (dinov2_specs, "BASE"), ((16, 4, 2), {}), 2),
    ],
)
def test_other_backbones_as_onnx(tmp_path, monkeypatch, backbone, where, shrunk, rank):
    whole = getattr(*where)
    network = functools.partial(whole.network.func, *shrunk[0], **whole.network.keywords | shrunk[1])
    monkeypatch.setattr(*where, dataclasses.replace(whole, network=network))
    lean = {"model.backbone": backbone, "model.adapter_rank": rank, "image_size": 36}  # Odd maps are padded.
    lean |= {f"model.{module}": False for module in ("eem", "ppm", "bgfm")} | {"model.outline_width": rank}
    assert export(untrained(tiny_me2f(lean), tmp_path / "model"), tmp_path / "out", "--onnx") == 0
    if rank:
        assert_runtimes_can_optimise(tmp_path / "out" / "model.onnx", blocks=4)


def assert_runtimes_can_optimise(file, blocks):
    import onnx
    from onnxruntime.quantization import quantize_dynamic

    quantize_dynamic(file, file, op_types_to_quantize=["MatMul"])
    counts = collections.Counter(node.op_type for node in onnx.load(file).graph.node)
    expected = {
        "MatMulInteger": 6 * blocks + 1,
        "LayerNormalization": 2 * blocks + 3,
        "Gelu": blocks,
        "Softmax": blocks,
    }
    assert {name: counts[name] for name in expected} == expected


def test_a_graph_is_checked_where_jax_has_no_cpu_backend(tiny, tmp_path, monkeypatch):
    def local_devices(process_index=None, backend=None):
        if backend == "cpu":
            raise RuntimeError("Unknown backend cpu")
        return devices

    devices = jax.local_devices()
    monkeypatch.setattr(jax, "local_devices", local_devices)
    assert export(tiny, tmp_path, "--stablehlo") == 0


def test_half_stores_kernels_as_float16(tiny, tmp_path):
    assert export(tiny, tmp_path, "--half") == 0
    weights = read_weights(tmp_path / "weights.safetensors").values()
    assert {(w.ndim, w.dtype.name) for w in weights} == {(4, "float16"), (1, "float32")}


def test_an_earlier_export_is_replaced_but_not_the_users_files(tiny, tmp_path, capsys):
    assert export(tiny, tmp_path, "--stablehlo") == 0
    (tmp_path / "README.md").write_text("mine")
    assert export(tiny, tmp_path) == 0
    assert set(contents(tmp_path)) == {".cod-export.json", "README.md", "model.json", "weights.safetensors"}
    (tmp_path / "model.onnx").write_text("mine")
    before = contents(tmp_path)
    assert export(tiny, tmp_path, "--half") == 1
    assert "model.onnx was not written by cod-jax" in capsys.readouterr().err
    assert contents(tmp_path) == before
    assert export(tiny, tmp_path, "--overwrite") == 0
    assert "model.onnx" not in contents(tmp_path)


def test_another_runs_export_is_not_replaced_unasked(tiny, tmp_path, capsys):
    out = untrained(load_config(plugin.LAUNCH, plugin.SMALL | {"seed": 1}), tmp_path)
    before = contents(out)
    assert export(tiny, out) == export(tiny, "gs://bucket/model") == 1
    assert "the export of another run" in capsys.readouterr().err and contents(out) == before
    assert export(tiny, out, "--overwrite") == 0
    assert read_model(out).config.seed == 0


def test_a_launch_files_own_network_of_any_shape(tmp_path):
    (code := tmp_path / "mine.py").write_text(OWN_NETWORK)
    model = untrained(load_config(code, {"image_size": (16, 24)}), tmp_path / "model")
    assert export(model, tmp_path / "out", "--stablehlo", f"--code={code}") == 0
    graph = jax.export.deserialize(bytearray((tmp_path / "out" / "model.stablehlo").read_bytes()))
    assert graph.call(np.zeros((2, 16, 24, 3), np.uint8)).shape == (2, 16, 24)
    assert b"StableHLO_v1.15.0" in graph.mlir_module_serialized[:32]


@pytest.mark.parametrize(
    ("file", "out", "message"),
    [("run.json", "", "is a run folder"), ("model.json", "", "holds other files"), ("a", "a/b", "is a file")],
)
def test_out_never_overwrites(tiny, tmp_path, capsys, file, out, message):
    (tmp_path / file).write_text("{}")
    assert export(tiny, tmp_path / out) == 1
    assert message in capsys.readouterr().err
    assert contents(tmp_path) == {file: b"{}"}


def test_an_export_is_not_written_over_itself(tiny, capsys):
    assert export(tiny, tiny, "--half") == 1
    assert "is the model that is being exported" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda logits: logits * np.nan, "at batch 1 differs"),
        (lambda logits: logits[::-1], "at batch 3 differs"),
        (lambda logits: logits.reshape(1, 16, 16), "cannot be made into model.stablehlo"),
    ],
)
def test_a_graph_that_fails_its_check_leaves_nothing(tiny, tmp_path, monkeypatch, capsys, spoil, message):
    real = GRAPH_FORMATS["stablehlo"]
    spoilt = dataclasses.replace(real, read=lambda path: lambda images: spoil(real.read(path)(images)))
    monkeypatch.setitem(GRAPH_FORMATS, "stablehlo", spoilt)
    assert export(tiny, tmp_path / "new" / "out", "--stablehlo") == 1
    assert message in capsys.readouterr().err
    assert not contents(tmp_path)


def test_weights_that_fail_their_check_leave_the_earlier_export(tiny, tmp_path, monkeypatch, capsys):
    def spoilt(folder, weights, **record):
        write_export_files(folder, {name: 1.1 * w for name, w in weights.items()}, **record)

    out = shutil.copytree(tiny, tmp_path / "out")
    monkeypatch.setattr("cod_jax.inference.export.write_export_files", spoilt)
    assert export(tiny, out) == 1
    assert "weights.safetensors differs" in capsys.readouterr().err
    assert contents(out) == contents(tiny)


def test_a_missing_extra_is_named(tiny, tmp_path, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "jax2onnx", None)
    assert export(tiny, tmp_path, "--onnx") == 1
    assert "cod-jax[onnx]" in capsys.readouterr().err


def test_an_export_loads_by_hub_name(tiny, tmp_path, monkeypatch):
    import huggingface_hub

    def download(repository, filename, **options):
        if repository != "someone/tiny":
            raise LookupError(repository)
        return str(tiny / filename)

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda repository, filename, **options: None)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    np.testing.assert_array_equal(cod_jax.load("someone/tiny").predict(PHOTO), cod_jax.load(tiny).predict(PHOTO))
    assert export("someone/tiny", "copy") == 0
    assert json.loads(Path("copy/model.json").read_text()) == json.loads((tiny / "model.json").read_text())
    with pytest.raises(cod_jax.UserError, match="someone/absent is not on disk, and could not be fetched"):
        cod_jax.load("someone/absent")

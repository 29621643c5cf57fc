"""Our backbones against values from timm and transformers, which `python -m benchmarks.parity --write-golden` saves."""

import json
import sys
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

from benchmarks.seeded import backbone_stages, relative_error, sample, seeded_state
from cod_jax.backbones.weights import load_backbone
from input_pipeline.errors import UserError

GOLDEN = Path(__file__).parent / "golden"


def golden(backbone):
    with np.load(GOLDEN / f"{backbone}.npz") as file:
        return dict(file)


def state_of(backbone):
    return seeded_state(json.loads(golden(backbone)["shapes"].item()))


@pytest.fixture(scope="module")
def resnet18():
    return state_of("resnet18")


@pytest.fixture
def file(tmp_path):
    """A checkpoint's path. Pytest would keep the file, and some are 100 MB."""
    path = tmp_path / "model.safetensors"
    yield path
    for written in tmp_path.iterdir():
        written.unlink()


@pytest.mark.parametrize(
    ("backbone", "sizes"),
    [("res2net50", ["even", "odd"]), ("resnet18", ["even", "odd"]), ("resnet50", ["odd"]), ("dinov2_small", ["odd"])],
)
def test_every_stage_equals_the_reference(backbone, sizes, file):
    save_file(state_of(backbone), file)
    for size, stages in backbone_stages(backbone, str(file.parent), sizes).items():
        for stage, expected in zip(stages, golden(backbone)[size], strict=True):
            assert relative_error(sample(stage), expected) < 1e-4


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        ({"layer3.1.bn2.running_var": None}, "stage3_1/conv2/var"),
        ({"conv1.weight": np.zeros((64, 1, 7, 7), np.float32)}, "stem0/kernel"),
        ({"layer4.2.conv1.weight": np.zeros((1, 1, 3, 3), np.float32)}, "stage4_2"),
        ({"decoder.head.weight": np.zeros(1, np.float32)}, "decoder.head"),
    ],
    ids=["partial", "misshapen", "deeper", "foreign"],
)
def test_weights_that_do_not_fit_are_named(resnet18, file, changes, named):
    save_file({name: value for name, value in (resnet18 | changes).items() if value is not None}, file)
    with pytest.raises(UserError, match=named):
        load_backbone("resnet18", str(file))


@pytest.mark.parametrize("backbone", ["resnet_tiny", "dinov2_small"])
def test_another_backbones_weights_are_an_error(resnet18, file, backbone):
    save_file(resnet18, file)
    with pytest.raises(UserError, match=f"not for model.backbone={backbone}"):
        load_backbone(backbone, str(file))


@pytest.mark.parametrize("name", ["absent.safetensors", "absent.pth", "."])
def test_a_missing_file_is_an_error(tmp_path, name):
    with pytest.raises(UserError, match="no weights file"):
        load_backbone("resnet18", str(tmp_path / name))


@pytest.mark.parametrize("kept", [0, 20, -1])
def test_a_file_cut_short_is_an_error(file, kept):
    save_file({"conv1.weight": np.zeros(100, np.float32)}, file)
    file.write_bytes(file.read_bytes()[:kept])
    with pytest.raises(UserError, match="damaged"):
        load_backbone("resnet18", str(file))


def test_a_pth_without_pytorch_says_what_to_do(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    (tmp_path / "weights.pth").touch()
    with pytest.raises(UserError, match="needs PyTorch"):
        load_backbone("resnet18", str(tmp_path / "weights.pth"))


def test_a_pth_loads_as_its_safetensors_does(resnet18, file):
    torch = pytest.importorskip("torch")
    pth = file.with_suffix(".pth")
    torch.save({"state_dict": {f"module.{name}": torch.tensor(value) for name, value in resnet18.items()}}, pth)
    save_file(resnet18, file)
    np.testing.assert_equal(load_backbone("resnet18", str(pth)), load_backbone("resnet18", str(file)))


@pytest.mark.parametrize("content", ["cut short", "web page", "text", "whole model"])
def test_a_pth_that_is_not_plain_weights_is_an_error(tmp_path, content):
    torch = pytest.importorskip("torch")
    pth = tmp_path / "weights.pth"
    torch.save(torch.nn.Linear(1, 1) if content == "whole model" else {"conv1.weight": torch.zeros(10_000)}, pth)
    damaged = {"cut short": pth.read_bytes()[:20_000], "web page": b"<html>Not found</html>", "text": b"see the link"}
    pth.write_bytes(damaged.get(content, pth.read_bytes()))
    with pytest.raises(UserError, match="damaged"):
        load_backbone("resnet18", str(pth))

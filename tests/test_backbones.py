"""Our backbones against values from timm and transformers, which `python -m benchmarks.parity --write-golden` saves."""

import json
import re
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

from benchmarks.seeded import backbone_stages, relative_error, sample, seeded_state
from cod_jax.backbones import BACKBONES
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
    [
        *((backbone, ["even", "odd"]) for backbone in ("res2net50", "resnet18")),
        *((backbone, ["odd"]) for backbone in ("resnet50", "pvt_v2_b2", "convnext_tiny", "dinov2_small")),
    ],
)
def test_every_stage_equals_the_reference(backbone, sizes, file):
    save_file(state_of(backbone), file)
    for size, stages in backbone_stages(backbone, str(file.parent), sizes).items():
        for stage, expected in zip(stages, golden(backbone)[size], strict=True):
            assert relative_error(sample(stage), expected) < 1e-4


AUTHORS_NAMES = {
    "pvt_v2_b2": {
        r"^patch_embed": "patch_embed1",
        r"stages\.(\d)\.(blocks|norm)": lambda m: f"{m[2].removesuffix('s')}{int(m[1]) + 1}",
        r"stages\.(\d)\.downsample": lambda m: f"patch_embed{int(m[1]) + 1}",
        r"dwconv": "dwconv.dwconv",
    },
    "convnext_tiny": {
        r"^stem": "downsample_layers.0",
        r"stages\.(\d)\.downsample": r"downsample_layers.\1",
        r"blocks\.|(?<=head\.)fc\.|head\.(?=norm)": "",
        r"conv_dw": "dwconv",
        r"mlp\.fc": "pwconv",
    },
}


def authors_name(backbone, name):
    for pattern, replacement in AUTHORS_NAMES[backbone].items():
        name = re.sub(pattern, replacement, name)
    return name


@pytest.mark.parametrize("backbone", AUTHORS_NAMES)
def test_the_authors_names_convert_as_timms_do(backbone):
    shapes = json.loads(golden(backbone)["shapes"].item())
    timms = {name: np.full([min(2, side) for side in shape], i) for i, (name, shape) in enumerate(shapes.items())}
    authors = {authors_name(backbone, name): value for name, value in timms.items()}
    assert len(authors.keys() & timms.keys()) <= 2
    convert = BACKBONES.find(backbone).convert
    np.testing.assert_equal(convert(authors), convert(timms))


def test_default_weights_come_from_their_pinned_revision(resnet18, tmp_path, monkeypatch):
    """In the hub's cache, "main" has moved on to other weights."""
    spec, cache = BACKBONES.find("resnet18"), tmp_path / "models--timm--resnet18.a1_in1k"
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    (cache / "refs").mkdir(parents=True)
    (cache / "refs" / "main").write_text("0" * 40)
    for revision, value in {spec.revision: 1, "0" * 40: 2}.items():
        (snapshot := cache / "snapshots" / revision).mkdir(parents=True)
        save_file(resnet18 | {"bn1.bias": np.full(64, value, np.float32)}, snapshot / "model.safetensors")
    assert load_backbone("resnet18", spec.weights)["params/backbone/stem0/bias"][0] == 1
    shutil.rmtree(cache / "snapshots" / spec.revision)
    assert load_backbone("resnet18", spec.weights)["params/backbone/stem0/bias"][0] == 2  # Tests are offline.
    shutil.rmtree(cache)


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


@pytest.mark.parametrize("backbone", ["resnet_tiny", "dinov2_small", "convnext_tiny"])
def test_another_backbones_weights_are_an_error(resnet18, file, backbone):
    save_file(resnet18, file)
    with pytest.raises(UserError, match=f"not for model.backbone={backbone}") as error:
        load_backbone(backbone, str(file))
    assert ("It holds the weights of model.backbone=resnet18" in str(error.value)) == (backbone == "resnet_tiny")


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

"""Presets, launch files and overrides."""

import dataclasses
import json
import subprocess
import sys

import pytest

from cod_jax import UserError, load_config
from cod_jax.cli import main
from cod_jax.config import flat_fields, from_saved, parse_overrides, preprocessing_of, presets, resolved, result_fields
from cod_jax.config.overrides import override
from cod_jax.spec import find_spec
from tests import small_model
from tests.configs import small


@pytest.mark.parametrize("name", presets())
def test_every_preset_survives_being_saved(name):
    fields = flat_fields(resolved(load_config(name)))
    assert flat_fields(from_saved(json.loads(json.dumps(fields)))) == fields


def test_me2f_is_the_papers_recipe():
    expected = {
        "image_size": 416,
        "batch_size": 16,
        "epochs": 40,
        "optimizer.learning_rate": 1e-4,
        "optimizer.weight_decay": 0.0,
        "model.backbone": "res2net50",
        "model.pretrained": "timm/res2net50d.in1k",
        "loss.edge_weight": 3.0,
        "augment.flip": True,
        "data.keep_empty": False,
    }
    assert expected.items() <= flat_fields(resolved(load_config("me2f"))).items()


def test_overrides_take_their_fields_types():
    arguments = ["--config.seed", "3", "--config.remat", "--config.model.eem=False", "--config.data.train=a=b"]
    config = load_config("me2f", parse_overrides([*arguments, "--config.optimizer.learning_rate=1"]))
    assert (config.seed, config.remat, config.model.eem, config.data.train) == (3, True, False, "a=b")
    assert isinstance(config.optimizer.learning_rate, float)


@pytest.mark.parametrize(
    ("size", "saved"), [(64, 64), ("64", 64), ("64x64", 64), ("320x480", [320, 480]), ((320, 480), [320, 480])]
)
def test_a_size_is_a_side_or_a_height_and_a_width(size, saved):
    assigned = load_config("me2f")
    assigned.image_size = size
    for config in (assigned, load_config("me2f", {"image_size": size})):
        fields = json.loads(json.dumps(flat_fields(resolved(config))))
        assert fields["image_size"] == saved
        assert preprocessing_of(from_saved(fields)).shape[:2] == ((64, 64) if saved == 64 else (320, 480))


@pytest.mark.parametrize(
    ("preset", "overrides", "backbone", "weights"),
    [
        ("me2f", {"backbone": "resnet18"}, "resnet18", "timm/resnet18.a1_in1k"),
        ("me2f", {"backbone": "resnet18", "pretrained": ""}, "resnet18", ""),
        ("me2f", {"backbone": "resnet_tiny"}, "resnet_tiny", ""),
        ("me2f_resnet18", {"backbone": "pvt_v2_b2"}, "pvt_v2_b2", "timm/pvt_v2_b2.in1k"),
        ("me2f_dinov2", {}, "dinov2_base", "facebook/dinov2-base"),
        ("me2f_dinov2", {"pretrained": "facebook/dinov2-large"}, "dinov2_large", "facebook/dinov2-large"),
        ("me2f_dinov2_small", {"pretrained": "local.safetensors"}, "dinov2_small", "local.safetensors"),
    ],
)
def test_a_backbone_brings_its_own_weights(preset, overrides, backbone, weights):
    config = resolved(load_config(preset, {f"model.{name}": value for name, value in overrides.items()}))
    assert (config.model.backbone, config.model.pretrained) == (backbone, weights)


def test_a_format_1_config_equals_its_presets_today():
    today = flat_fields(resolved(load_config("me2f_dinov2_small")))
    newer = ("batch_norm", "loss.kind", "loss.edge_kind", "loss.focal_gamma", "loss.focal_alpha")
    saved = {name: value for name, value in today.items() if name not in newer} | {"model.backbone": "dinov2"}
    assert flat_fields(from_saved(saved)) == today
    assert (today["batch_norm"], today["loss.kind"]) == ("global", "weighted_bce,weighted_iou")


def test_a_newer_field_does_not_take_a_models_new_default(monkeypatch):
    saved = flat_fields(resolved(small()))
    del saved["batch_norm"]

    def configure(config):
        small_model.configure(config)
        config.batch_norm = "per_device"

    monkeypatch.setattr(small_model, "SPEC", dataclasses.replace(find_spec("small"), configure=configure))
    assert (small().batch_norm, from_saved(saved).batch_norm) == ("per_device", "global")


def test_which_fields_change_a_result():
    fields = flat_fields(resolved(load_config("me2f")))
    idle = {name for name in fields.keys() - result_fields(fields).keys() if not name.startswith("distributed.")}
    datasets = {"data.train", "data.val", "data.test"}
    assert idle == {"remat", "checkpoint_every", "log_every", "profile", "save_examples", *datasets}
    assert "model.pretrained" not in result_fields(fields | {"init_from": "shipped"})


def test_datasets_may_be_paths_or_lists(tmp_path):
    config = load_config("me2f")
    config.data.train, config.data.val = [tmp_path / "a", "b"], 0.1
    assert (resolved(config).data.train, resolved(config).data.val) == (f"{tmp_path / 'a'},b", "0.1")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--config.batchsize=4"], "Did you mean batch_size?"),
        (["--config.learning_rate=1"], "Did you mean optimizer.learning_rate?"),
        (["--config.optimizer.learning_rat=1"], "Did you mean optimizer.learning_rate?"),
        (["--config.wandb=1"], "no field wandb. cod train --show"),
        (["--config.optimizer.momentum=1"], "no field optimizer.momentum. cod train --show"),
        (["--config.image_size=100000"], "at most 4096"),
        (["--config.image_size=64x8"], "at least 16"),
        (["--config.image_size=64,64"], "such as 320x480"),
        (["--config.optimizer.learning_rate=inf"], "finite"),
        (["--config.model.mask_bias=nan"], "finite"),
        (["--config.seed=" + "9" * 400], "seed is 999"),
        (["--config.batch_norm=local"], "global or per_device"),
        (["--config.loss.focal_alpha=2"], "at most 1"),
        (["--config.loss.kind=hinge"], "weighted_iou"),
        (["--config.model.adapter_rank=4"], "adapter_rank=0"),
        (["--config.model.backbone=pvt_v2_b2", "--config.image_size=16"], "at least 32"),
        (["--config.epochs=many"], "epochs must be of type int"),
        (["--config.batch_size=0"], "at least 1"),
        (["--config.batch_size=6"], "such as 8"),
        (["--config.optimizer.schedule=cos"], "cyclic_cosine"),
        (["--config.optimizer.kind=sgd"], "adam or muon"),
        (["--config.model.neck_dropout=1"], "below 1"),
        (["--config.model.backbone=vgg"], "resnet18"),
        (["--config.data.val=2"], "fraction below 1"),
        (["--config=me2f"], "--config.data.train=FOLDER"),
        (["--config=me3f"], "The presets are"),
        (["--epochs=3"], "--config.FIELD=VALUE"),
    ],
)
def test_a_mistake_ends_in_one_line_with_the_fix(arguments, message, tmp_path, capsys):
    assert main(["train", f"--workdir={tmp_path / 'run'}", *arguments]) == 1
    error = capsys.readouterr().err
    assert message in error and error.count("\n") == 1


def test_a_typo_in_a_launch_file_names_the_nearest_field(tmp_path):
    path = tmp_path / "mine.py"
    path.write_text(presets()["me2f_resnet18"].read_text().replace("config.epochs", "config.epoch"))
    with pytest.raises(UserError, match='Did you mean "epochs"'):
        load_config(path)


@pytest.mark.parametrize(
    ("modules", "absent"),
    [
        ("cod_jax.cli, cod_jax.fields, input_pipeline", "jax numpy"),
        ("cod_jax.inference.evaluation, cod_jax.inference.prediction, cod_jax.inference.loading", "tensorflow"),
        ("cod_jax.training.step, cod_jax.optim.optimizer, me2f_jax.recipe", "tensorflow clu ml_collections"),
        ("cod_jax.training.launch", "me2f_jax camo_unet_jax tensorflow"),
    ],
)
def test_imports_stay_light_and_run_one_way(modules, absent):
    code = f"import sys, {modules}; print(sorted(set({absent.split()}) & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"


@pytest.mark.parametrize("kind", [list, tuple])
def test_a_list_is_overridden_in_the_form_that_its_error_shows(kind):
    config = load_config("quickstart")
    with config.unlocked():
        config.model.sizes = kind([3, 3])
    with pytest.raises(UserError, match=r"like \[3, 3\]"):
        override(config, {"model.sizes": "5"})
    assert override(config, {"model.sizes": "[5, 7]"}).model.sizes == kind([5, 7])


def test_get_config_receives_a_field_as_its_own_type(tmp_path):
    (launch := tmp_path / "launch.py").write_text(
        "from cod_jax import load_config\n"
        "def get_config(remat=True, batch_size=4):\n"
        "    return load_config('quickstart', {'accumulate': 1 if remat else 2, 'log_every': 2 * batch_size})\n"
    )
    config = load_config(launch, {"remat": "false", "batch_size": "6"})
    assert (config.remat, config.accumulate, config.batch_size, config.log_every) == (False, 2, 6, 12)

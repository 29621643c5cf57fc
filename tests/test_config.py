"""Presets, launch files and overrides."""

import json
import subprocess
import sys

import pytest

from cod_jax import UserError, load_config
from cod_jax.cli import main
from cod_jax.config import flat_fields, from_saved, parse_overrides, presets, resolved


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


def test_datasets_may_be_paths_or_lists(tmp_path):
    config = load_config("me2f")
    config.data.train, config.data.val = [tmp_path / "a", "b"], 0.1
    assert (resolved(config).data.train, resolved(config).data.val) == (f"{tmp_path / 'a'},b", "0.1")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--config.batchsize=4"], "Did you mean batch_size?"),
        (["--config.learning_rate=1"], "Did you mean optimizer.learning_rate?"),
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
        ("cod_jax.cli, input_pipeline", "jax numpy"),
        ("cod_jax.inference.evaluation, cod_jax.inference.prediction, cod_jax.inference.loading", "tensorflow"),
        ("cod_jax.training.step, cod_jax.optim.optimizer, me2f_jax.recipe", "tensorflow clu ml_collections"),
        ("cod_jax.training.launch", "me2f_jax camo_unet_jax tensorflow"),
    ],
)
def test_imports_stay_light_and_run_one_way(modules, absent):
    code = f"import sys, {modules}; print(sorted(set({absent.split()}) & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"

"""A launch file's own network, backbone and loss, with nothing installed."""

import json
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import cod_jax
from cod_jax.backbones import BACKBONES
from cod_jax.config import flat_fields, from_saved, resolved, use_code
from cod_jax.losses import LOSSES, Loss
from cod_jax.spec import MODELS, find_spec
from cod_jax.training.initialization import describe
from input_pipeline.synthetic import scene
from tests import plugin

OWN_CODE = plugin.EXAMPLE.parent / "own_code.py"
LAUNCH = """
from pathlib import Path
from cod_jax.config import default_config

Path(__file__).with_suffix(".ran").touch()
{definitions}

def get_config():
    config = default_config({model!r})
    config.loss.kind = {loss!r}
    return config
"""


def forget():
    """As in a new process."""
    for registry in (MODELS, BACKBONES, LOSSES):
        registry._supplied.clear()


@pytest.fixture(autouse=True)
def forgetting():
    yield
    forget()


def launch_file(path, definitions, model="me2f", loss="dice"):
    path.write_text(LAUNCH.format(definitions=definitions, model=model, loss=loss))
    return path


def test_a_run_with_its_own_network_and_loss(tmp_path):
    (tmp_path / "neighbour_net.py").write_text((plugin.EXAMPLE / "tiny_model.py").read_text())
    network = "from neighbour_net import SPEC\nMODELS = {'mine': SPEC}"
    loss = "\nLOSSES = {'pull': lambda logits, targets: ((logits - targets) ** 2).mean((1, 2))}"
    file, run = launch_file(tmp_path / "launch.py", network + loss, "mine", "dice,pull:0.5"), tmp_path / "run"
    cod_jax.train(cod_jax.load_config(file, plugin.SMALL | {"log_every": 1}), run)
    row = json.loads((run / "history.json").read_text())[0]
    assert row["loss/dice"] + row["loss/pull"] == pytest.approx(row["loss"], rel=1e-5)
    assert str(tmp_path / "launch") not in (run / "run.json").read_text()
    expected = cod_jax.load(run).predict(scene(0, 0)[0])

    forget()
    file.with_suffix(".ran").unlink()
    with pytest.raises(cod_jax.UserError, match=r"No model named 'mine'.*--code=FILE"):
        cod_jax.load(run)
    assert not file.with_suffix(".ran").exists()
    # The loss is not needed to predict.
    model = cod_jax.load(run, code=launch_file(tmp_path / "network_only.py", network, "mine"))
    np.testing.assert_array_equal(model.predict(scene(0, 0)[0]), expected)


def test_a_saved_config_needs_its_backbone_but_not_its_loss():
    saved = flat_fields(resolved(cod_jax.load_config(OWN_CODE)))
    forget()
    spec = find_spec("me2f")
    assert spec.network(from_saved(saved | {"model.backbone": "resnet_tiny"}), jnp.float32).width == 16
    with pytest.raises(cod_jax.UserError, match=r"No backbone named 'patches'.*--code=FILE"):
        spec.network(from_saved(saved), jnp.float32)
    use_code(OWN_CODE)
    assert "neck" in describe(spec.network(from_saved(saved), jnp.float32), (32, 48, 3))[0]["params"]


@pytest.mark.parametrize(
    ("definitions", "message"),
    [
        ("LOSSES = {'dice': abs}", "installed already"),
        ("BACKBONES = {'mine': Path}", "must be a BackboneSpec"),
        ("LOSSES = {'squared_error': abs}", "both define a loss"),
    ],
)
def test_a_name_has_one_meaning(tmp_path, definitions, message):
    use_code(OWN_CODE)
    with pytest.raises(cod_jax.UserError, match=message):
        cod_jax.load_config(launch_file(tmp_path / "launch.py", definitions))


def test_plain_data_under_those_names_is_left_alone(tmp_path):
    definitions = "BACKBONES = {'resnet18': 'timm/resnet18.a1_in1k'}\nLOSSES = ['dice']"
    assert cod_jax.load_config(launch_file(tmp_path / "launch.py", definitions)).loss.kind == "dice"


def test_a_loss_must_give_a_value_for_each_image():
    LOSSES.supply("mean", lambda logits, targets: logits.mean(), Path(__file__))
    maps = jax.ShapeDtypeStruct((2, 4, 4), jnp.float32)
    with pytest.raises(cod_jax.UserError, match=r"one value for each image, \(2,\), not \(\)"):
        jax.eval_shape(Loss("mean"), cod_jax.Predictions(maps), {"mask": maps})

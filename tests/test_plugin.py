"""A model from another package trains, evaluates and appears in a report."""

import csv
import json

import jax.numpy as jnp
import numpy as np
import pytest

import cod_jax
from cod_jax.cli import main
from cod_jax.config import resolved
from cod_jax.metrics import ScoreSheet
from cod_jax.report import costs
from cod_jax.spec import find_spec
from cod_jax.training.initialization import describe
from tests import plugin
from tests.configs import flags, tiny_me2f


def test_a_model_from_another_package(unrendered, tmp_path, monkeypatch, capsys):
    run, saved, report = tmp_path / "mine", tmp_path / "saved", tmp_path / "report"
    with monkeypatch.context() as installed:
        plugin.install(tmp_path, installed)
        installed.setattr(costs, "TIMING_SECONDS", 0.01)
        small = flags(plugin.SMALL | {"model.width": 4})
        assert main(["train", f"--config={plugin.LAUNCH}", f"--workdir={run}", *small]) == 0
        capsys.readouterr()

        assert main(["evaluate", f"--model={run}", "synthetic:3", "--json", "--flip", f"--save={saved}"]) == 0
        flipped = json.loads(capsys.readouterr().out)["synthetic"]
        for folder, flip in ((saved, "true"), (run / "scores", "false")):
            sources = ScoreSheet.load(folder / "synthetic.json").sources
            assert (sources["checkpoint"], sources["step"], sources["flip"]) == ("best", "2", flip)
            assert (sources["training_sets"], int(sources["training_images"]) > 0) == ("synthetic", True)
        assert main(["evaluate", f"--model={run}", "synthetic:3", f"--save={saved}"]) == 1
        assert "another model or setting" in capsys.readouterr().err

        assert main(["report", str(run), str(saved), f"--out={report}", "--examples=1"]) == 0
    rows = list(csv.DictReader((report / "tables" / "scores.csv").read_text().splitlines()))
    assert [row["Method"] for row in rows] == ["mine", "mine (flip)"]
    assert float(rows[0]["Params (M)"]) * 1e6 == pytest.approx(5 * 5 * 3 * 4 + 4 + 3 * 3 * 4 + 1)
    assert float(rows[1]["synthetic (3) MAE"]) == pytest.approx(flipped["mae"])
    assert "mine" in (report / "index.html").read_text()

    with pytest.raises(cod_jax.UserError, match="No model named 'tiny' is installed"):
        cod_jax.load(run)


def test_a_backbone_and_a_loss_from_another_package(tmp_path, monkeypatch):
    plugin.install(tmp_path, monkeypatch)
    config = resolved(tiny_me2f({"model.backbone": "tiny_cnn", "model.pretrained": "auto", "loss.kind": "tversky"}))
    spec = find_spec("me2f")
    params = describe(spec.network(config, jnp.float32), (32, 48, 3))[0]["params"]
    assert "neck" not in params and spec.pretrained(config, "") == {}
    assert [spec.depth_for(config)(("backbone", name)) for name in sorted(params["backbone"])] == [1, 2, 3, 4]
    logits, mask = np.array([[[50.0, 50.0, -50.0, -50.0]]]), np.array([[[1.0, 0.0, 1.0, 1.0]]])
    loss = spec.loss(cod_jax.Predictions(logits), {"mask": mask}, config)
    assert loss["tversky"][0] == pytest.approx(1 - 2 / (2 + 0.7 * 2 + 0.3))
    for file in ("tiny_backbone.py", "tiny_loss.py"):
        assert len((plugin.EXAMPLE / file).read_text().splitlines()) < 40

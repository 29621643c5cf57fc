"""What is fitted on validation data, and that it follows the model into every way of predicting."""

import json

import jax
import numpy as np
import pytest

import cod_jax
from cod_jax.cli import main
from cod_jax.inference.confidence import logistic, object_evidence, photo_evidence
from cod_jax.inference.export import export
from cod_jax.inference.regions import regions
from cod_jax.storage.calibration import Calibration
from cod_jax.storage.run_folder import RunFolder
from cod_jax.training.calibrating import Sample, fit, regression
from input_pipeline.synthetic import scene
from tests.configs import small

ROWS, COLUMNS = np.mgrid[:64, :64]


def cone(radius, slope):
    """Logits that cross 0 at this distance from the centre."""
    return (slope * (radius - np.hypot(ROWS - 32, COLUMNS - 32))).astype(np.float32)


def test_the_regression_recovers_known_weights():
    rng = np.random.default_rng(0)
    evidence = np.column_stack([np.ones(4000), rng.normal(size=4000)])
    outcomes = rng.random(4000) < 1 / (1 + np.exp(-evidence @ [-1, 2]))
    assert regression(list(zip(evidence, outcomes, strict=True)), (9.0, -9.0)) == pytest.approx((-1, 2), abs=0.15)


@pytest.mark.parametrize("too_wide", [1, -1])
def test_the_bias_undoes_masks_that_are_too_wide_or_too_narrow(too_wide):
    fitted = fit([Sample(cone(r + too_wide, 1), cone(r, 1) > 0) for r in (8, 12, 16)], 50)
    assert fitted.bias == pytest.approx(-too_wide, abs=0.5)
    assert fit([Sample(cone(12 + too_wide, 1), cone(12, 1) > 0)], 49).bias == 0


def test_firm_finds_become_likely_and_faint_ones_unlikely():
    true = [Sample(cone(r, 1.5), cone(r, 1) > 0) for r in np.linspace(8, 20, 20)]
    false = [Sample(cone(r, 0.1), np.zeros((64, 64), bool)) for r in np.linspace(12, 20, 20)]
    fitted = fit(true + false, 20)
    for slope, is_real in ((1.5, True), (0.1, False)):
        logits = (cone(15, slope) + fitted.bias) * fitted.gain
        found = regions(logits)
        assert abs(logistic(fitted.presence, photo_evidence(logits, found)) - is_real) < 0.2
        assert abs(logistic(fitted.confidence, object_evidence(logits, found[0])) - is_real) < 0.2


def test_one_photo_hardly_moves_the_confidences_that_a_model_inherits():
    inherited = Calibration(-1.0, 2.0, (-4.0, 1.5, 3.0), (-4.0, 1.5, 3.0), 107)
    fitted = fit([Sample(cone(12, 1.5), cone(12, 1) > 0)], 1, inherited)
    assert (fitted.bias, fitted.gain) == (0, 2)
    assert fitted.confidence == pytest.approx(inherited.confidence, abs=0.5)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("calibrated") / "run"
    cod_jax.train(small({"calibrate": True, "search": "auto"}), folder)
    return folder


def test_a_run_and_its_export_predict_under_the_fitted_bias_and_gain(run, tmp_path):
    model, photo = cod_jax.load(run), scene(5, 0)[0]
    fitted, inputs = model.saved.calibration, model.preprocessing.image(photo)[None]
    assert fitted.photos == 6 and (fitted.bias, fitted.gain) != (0, 1)
    raw = np.asarray(jax.jit(lambda: model.network.apply(model.variables, inputs, False).mask)())
    np.testing.assert_allclose(model.logits(inputs), (raw + fitted.bias) * fitted.gain, atol=1e-5)
    np.testing.assert_allclose(model.maps(photo)["mask"], model.predict(photo, search="once"), atol=1e-5)
    assert max(export(run, tmp_path / "export", graphs=["stablehlo"]).values()) < 1e-4
    exported = cod_jax.load(tmp_path / "export")
    assert exported.search == "auto" and exported.detect(photo).presence == model.detect(photo).presence
    np.testing.assert_array_equal(exported.detect(photo).probability, model.predict(photo))


def test_another_search_is_another_setting(run, tmp_path, capsys):
    def evaluate(*options):
        return main(["evaluate", f"--model={run}", "synthetic:2", f"--save={tmp_path}", *options])

    assert evaluate() == evaluate("--search=auto") == 0
    assert evaluate("--search=thorough") == 1 and "another model or setting" in capsys.readouterr().err
    with pytest.raises(cod_jax.UserError, match="thorough"):
        cod_jax.load(run, search="twice")


def test_a_changed_calibration_is_named_and_another_checkpoints_is_not_used(run):
    file = RunFolder(run).calibration_file
    original = file.read_text()
    try:
        file.write_text(json.dumps(json.loads(original) | {"weights_digest": "other"}))
        assert cod_jax.load(run).detect(scene(5, 0)[0]).presence is None
        file.write_text(json.dumps(json.loads(original) | {"gain": 9.0}))
        with pytest.raises(cod_jax.UserError, match=r"calibration\.json is damaged"):
            cod_jax.load(run)
    finally:
        file.write_text(original)


def test_fine_tuning_that_only_harms_keeps_the_starting_weights_and_their_calibration(run, tmp_path, caplog):
    config = small(
        {
            "init_from": run,
            "optimizer.learning_rate": 30.0,
            "data.test": "",
            "calibrate": True,
            "data.val": "synthetic:3",
        }
    )
    cod_jax.train(config, tmp_path)
    assert cod_jax.load(tmp_path).saved.calibration == cod_jax.load(run).saved.calibration
    assert "starting weights" in caplog.text and RunFolder(tmp_path).steps() == [0, 12]
    np.testing.assert_equal(cod_jax.load(tmp_path).variables, cod_jax.load(run).variables)
    assert cod_jax.load(tmp_path, "0").identity != cod_jax.load(tmp_path, "last").identity

"""Every released format opens, with the results that it gave when it was saved. Never regenerate these files."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import cod_jax
from cod_jax.cli import main
from cod_jax.config import flat_fields, from_saved, resolved
from cod_jax.metrics import ScoreSheet
from cod_jax.storage import checkpoints, run_folder, sheets
from cod_jax.storage.export_folder import EXPORT_VERSION
from cod_jax.storage.run_folder import FORMAT_VERSION, RunFolder
from cod_jax.storage.saved_model import read_model
from cod_jax.training.learner import Learner
from cod_jax.training.splits import TrainingData
from cod_jax.training.state import TrainState

FORMATS = Path(__file__).parent / "formats"


def archives(*patterns):
    found = sorted(path for pattern in patterns for path in FORMATS.glob(f"{pattern}.zip"))
    return pytest.mark.parametrize("archive", found, ids=lambda path: path.stem)


def extend(folder, steps):
    return cod_jax.train(from_saved(RunFolder(folder).record()["config"] | {"steps": steps}), folder)


def assert_predicts(folder, expected, checkpoint="best"):
    found = cod_jax.load(folder / "model", checkpoint).predict(folder / "photo.png")
    np.testing.assert_allclose(found, np.load(folder / expected), atol=2e-5)


@pytest.fixture
def old(tmp_path):
    """A format 1 run with Muon's state, its scores, and a mask that it predicted."""
    shutil.unpack_archive(FORMATS / "run-v1-small_muon.zip", tmp_path)
    return tmp_path


def test_the_current_versions_have_fixtures():
    for kind, version in {"run": FORMAT_VERSION, "export": EXPORT_VERSION, "scores": sheets.VERSION}.items():
        assert list(FORMATS.glob(f"{kind}-v{version}-*"))


@archives("run-*", "export-*")
def test_it_opens_with_the_same_predictions(archive, tmp_path):
    shutil.unpack_archive(archive, tmp_path)
    assert_predicts(tmp_path, "probability.npy")


@archives("run-*")
def test_a_run_opens_for_more_training(archive, tmp_path):
    shutil.unpack_archive(archive, tmp_path)
    run = RunFolder(tmp_path / "model")
    config = resolved(from_saved(run.record()["config"] | {"steps": 1000}))
    step = run.resume_step(flat_fields(config), TrainingData(config.data.train, config.data.val).fingerprints)
    assert step == run.steps()[-1] == run.history()[-1]["step"]
    variables, saved = checkpoints.restore_variables(run, step), checkpoints.restore_optimizer(run, step)
    optimizer = Learner(config).optimizer(1000, variables["params"])
    _, kept = TrainState.create(variables, optimizer, step=step, saved=saved).to_host()
    np.testing.assert_equal(kept, saved)
    assert {int(count) for name, count in kept.items() if count.dtype == np.int32 and "/0/count" not in name} == {step}


@archives("run-*-small_*")
def test_a_resumed_run_reaches_the_weights_that_its_own_release_did(archive, tmp_path):
    shutil.unpack_archive(archive, tmp_path)
    extend(tmp_path / "model", 8)
    assert_predicts(tmp_path, "probability-at-8.npy", "last")
    run = RunFolder(tmp_path / "model")
    assert run.record()["format_version"] == FORMAT_VERSION
    assert [ScoreSheet.load(file).sources["step"] for file in run.scores.iterdir()] == ["8"]


@pytest.mark.parametrize("dying", [(run_folder, "write_json"), (checkpoints.Checkpoints, "save")], ids=lambda d: d[1])
def test_a_migration_that_is_cut_short_loses_nothing(old, monkeypatch, dying):
    def die(*arguments):
        raise SystemExit

    identity = read_model(old / "model").identity
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(*dying, die)
        extend(old / "model", 8)
    assert read_model(old / "model").identity == identity
    extend(old / "model", 8)
    assert_predicts(old, "probability-at-8.npy", "last")


def test_the_same_commands_work_on_what_format_1_wrote(old):
    model = f"--model={old / 'model'}"
    assert main(["predict", model, str(old / "photo.png"), f"--out={old / 'masks'}"]) == 0
    assert main(["evaluate", model, "synthetic:3", f"--save={old / 'model' / 'scores'}"]) == 0
    (file,) = (old / "model" / "scores").iterdir()
    assert ScoreSheet.load(file).origin.model == read_model(old / "model").identity


@archives("scores-*")
def test_saved_scores_open_whole(archive, tmp_path, monkeypatch):
    shutil.unpack_archive(archive, tmp_path)
    monkeypatch.chdir(tmp_path)
    saved, sheet = json.loads(Path("scores.json").read_text()), ScoreSheet.load("scores.json")
    assert {name: sheet.summary()[name] for name in saved["summary"]} == pytest.approx(saved["summary"], abs=1e-12)
    assert (sheet.rows, sheet.empty_rows) == (saved["rows"], saved["empty_rows"])
    assert main(["score", "Net/Frogs", "Frogs/GT", "--save=scores.json"]) == 0  # Only the same scores may replace it.

"""Every released format opens, with the predictions that it gave when it was saved. Never regenerate these files."""

import shutil
from pathlib import Path

import jax
import numpy as np
import pytest

import cod_jax
from cod_jax.config import from_saved, resolved
from cod_jax.inference.loading import EXPORT_VERSION
from cod_jax.storage.run_folder import FORMAT_VERSION, RunFolder
from cod_jax.training.launch import Trainer
from input_pipeline.splits import TrainingData

FORMATS = Path(__file__).parent / "formats"


def test_the_current_versions_have_fixtures():
    assert list(FORMATS.glob(f"run-v{FORMAT_VERSION}-*")) and list(FORMATS.glob(f"export-v{EXPORT_VERSION}-*"))


@pytest.mark.parametrize("archive", sorted(FORMATS.glob("*.zip")), ids=lambda path: path.stem)
def test_it_opens_with_the_same_predictions(archive, tmp_path):
    shutil.unpack_archive(archive, tmp_path)
    found = cod_jax.load(tmp_path / "model").predict(tmp_path / "photo.png")
    np.testing.assert_allclose(found, np.load(tmp_path / "probability.npy"), atol=2e-5)


@pytest.mark.parametrize("archive", sorted(FORMATS.glob("run-*.zip")), ids=lambda path: path.stem)
def test_a_run_opens_for_more_training(archive, tmp_path):
    shutil.unpack_archive(archive, tmp_path)
    run = RunFolder(tmp_path / "model")
    config = resolved(from_saved(run.record()["config"] | {"steps": 1000}))
    trainer = Trainer(config, run, TrainingData(config.data.train, config.data.val))
    state = trainer.host_state(trainer.optimizer())
    assert state.step == run.steps()[-1] == run.history()[-1]["step"]
    assert all(count == state.step for count in jax.tree.leaves(state.opt_state) if count.dtype == np.int32)

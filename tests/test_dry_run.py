"""`cod train --dry-run`: its figures are the real run's, and it leaves no run behind."""

import json
import shutil
from types import SimpleNamespace

import jax
import pytest

import cod_jax
from cod_jax import UserError
from cod_jax.cli import main
from cod_jax.storage.run_folder import RunFolder
from cod_jax.training import dry_run
from tests.configs import SMALL_MODEL, small

FROZEN_ENCODER = """
import dataclasses
import flax.linen as nn
from cod_jax import Predictions
from cod_jax.config import default_config
from tests.small_model import SPEC

class Network(nn.Module):
    def setup(self):
        self.stem, self.head = nn.Dense(5), nn.Dense(1)

    def encode(self, images):
        return [self.stem(images / 255)]

    def __call__(self, images, train, features=None):
        return Predictions(self.head((features or self.encode(images))[0])[..., 0])

MODELS = {"encoder": dataclasses.replace(
    SPEC, network=lambda *_: Network(), frozen=lambda _, path: path[0] == "stem", has_frozen_encoder=lambda _: True
)}

def get_config():
    return default_config("encoder")
"""


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr(dry_run, "TIMING_SECONDS", 0.01)


def test_it_foretells_the_run_and_makes_none(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("COD_JAX_CACHE", str(tmp_path / "cache"))
    file, run = tmp_path / "launch.py", tmp_path / "runs" / "run"
    file.write_text(FROZEN_ENCODER)
    command = ["train", f"--config={file}", f"--workdir={run}", "--config.augment.translate=0", "--dry-run"]
    assert main([*command, "--json"]) == 0
    told = json.loads(capsys.readouterr().out)
    assert not run.parent.exists() and "features" not in cod_jax.cache_usage()["kinds"]
    assert (told["parameters"], told["trained_parameters"], told["steps"]) == (26, 6, 12)
    assert told["examples"] == {"train": 16, "val": 6, "test": 7} and min(told["estimated_seconds"].values()) > 0
    assert told["estimated_seconds"]["training"] == 12 * told["step_seconds"]
    assert told["memory_bytes"] > 8 // jax.device_count() * 32 * 32 * 5 * 2  # A device's share of the features.

    assert main(command[:-1]) == 0
    for kind, size in told["cache_bytes"].items():
        assert cod_jax.cache_usage()["kinds"][kind]["bytes"] == pytest.approx(size, rel=0.01)
    assert cod_jax.load(run).cost() == {name: told[name] for name in ("parameters", "flops")}

    before = {path: path.read_bytes() for path in run.rglob("*") if path.is_file()}
    capsys.readouterr()
    assert main([*command, "--config.steps=20"]) == 0
    lines = capsys.readouterr().out
    assert "8 to take" in lines and "an estimated" in lines and "features" not in lines.splitlines()[-1]
    assert {path: path.read_bytes() for path in run.rglob("*") if path.is_file()} == before

    with RunFolder(run).locked():
        assert main(command) == 1
    assert "in use by another run" in capsys.readouterr().err
    for entry in tmp_path.glob("cache/entries/*.features"):
        entry.unlink()
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=0))
    assert main(command) == 1
    assert "No room for the features" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("--config.batch_size=6", "Use a multiple of 4"),
        ("--config.data.test=absent", "absent does not exist"),
        ("--workdir=.", "holds other files"),
        ("--config.optimizer.learning_rate=1e38", "not finite"),
    ],
)
def test_it_refuses_what_the_run_would(tmp_path, monkeypatch, capsys, argument, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "thesis.tex").touch()
    assert main(["train", f"--config={SMALL_MODEL}", "--dry-run", "--json", argument]) == 1
    out, errors = capsys.readouterr()
    assert message in errors and not out and [path.name for path in tmp_path.iterdir()] == ["thesis.tex"]


def test_a_step_that_cannot_fit_is_not_tried(tmp_path, monkeypatch):
    monkeypatch.setattr(dry_run.psutil, "virtual_memory", lambda: SimpleNamespace(total=4000))
    with pytest.raises(UserError, match=r"which has 1\.0 KB\.\nRaise accumulate"):
        cod_jax.dry_run(small(), tmp_path)

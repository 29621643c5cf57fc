"""`cod sweep`, on the plug-in model, whose step compiles in a moment."""

import json
import os
import shutil
import signal
import statistics
import subprocess
import sys

import pytest

from cod_jax.cli import main
from cod_jax.config import flat_fields, launch_file, load_config
from cod_jax.metrics import ScoreSheet
from cod_jax.storage.checkpoints import Checkpoints
from cod_jax.storage.run_folder import RunFolder
from cod_jax.sweep import per_gpu
from cod_jax.training import launch
from cod_jax.training.stopping import Interrupted
from input_pipeline.errors import UserError
from tests import plugin
from tests.configs import flags

PLAN = {"variants": {"plain": {}, "no flips": {"augment.flip": False}}, "seeds": [0, 1]}
RUNS = [f"{variant}/seed{seed}" for variant in PLAN["variants"] for seed in PLAN["seeds"]]
OWN_MODEL = """
from cod_jax.config import default_config
from tests.small_model import SPEC

MODELS = {"sweeps_own": SPEC}

def get_config():
    return default_config("sweeps_own")

def get_sweep():
    return {"variants": {"a": {}}, "seeds": [0]}
"""


@pytest.fixture(scope="module", autouse=True)
def installed(tmp_path_factory):
    with pytest.MonkeyPatch.context() as monkeypatch:
        plugin.install(tmp_path_factory.mktemp("site"), monkeypatch)
        yield


def sweep(root, *arguments, plan=PLAN):
    file = root / "launch.py"
    file.write_text(f"{plugin.LAUNCH.read_text()}\n\ndef get_sweep():\n    return {plan!r}\n")
    small = flags(plugin.SMALL | {"model.width": 4})
    return main(["sweep", f"--config={file}", f"--workdir={root / 'sweep'}", *small, *arguments])


@pytest.fixture(scope="module")
def original(installed, tmp_path_factory):
    root = tmp_path_factory.mktemp("finished")
    assert sweep(root) == 0
    return root / "sweep"


@pytest.fixture
def finished(original, tmp_path):
    return shutil.copytree(original, tmp_path / "sweep")


@pytest.fixture
def trained(monkeypatch):
    """The runs that were sent to train, which do nothing."""
    calls = []

    def train(config, workdir, overwrite):
        calls.append("/".join(workdir.parts[-2:]))
        workdir.mkdir(parents=True, exist_ok=True)

    monkeypatch.setattr(launch, "train", train)
    return calls


def test_a_finished_sweep_trains_nothing_and_prints_mean_and_spread(finished, trained, tmp_path, capsys):
    assert json.loads((finished / "sweep.json").read_text()) == {"variants": list(PLAN["variants"]), "seeds": [0, 1]}
    configs = [json.loads((finished / run / "run.json").read_text())["config"] for run in RUNS]
    assert [(c["augment.flip"], c["seed"], c["steps"]) for c in configs] == [
        (flip, seed, 2) for flip in (True, False) for seed in (0, 1)
    ]
    capsys.readouterr()
    assert sweep(tmp_path) == 0
    assert not trained
    for variant, line in zip(PLAN["variants"], capsys.readouterr().out.splitlines()[1:3], strict=True):
        errors = [ScoreSheet.load(file).summary()["mae"] for file in (finished / variant).glob("*/scores/*.json")]
        assert line.startswith(variant)
        assert line.endswith(f"{statistics.mean(errors):.3f} ±{statistics.stdev(errors):.3f}")


def test_only_what_is_missing_is_done_again(finished, tmp_path, capsys):
    scores = finished / RUNS[1] / "scores" / "synthetic.json"
    rows = ScoreSheet.load(scores).rows
    scores.unlink()
    assert sweep(tmp_path) == 0
    assert "Run 1 of 1: plain, seed 1" in capsys.readouterr().err
    assert ScoreSheet.load(scores).rows == rows


@pytest.mark.parametrize(
    ("argument", "expected"),
    [
        ("--config.steps=3", RUNS),
        ("--config.data.test=synthetic:2", RUNS),
        ("--seeds=1,7", ["plain/seed7", "no flips/seed7"]),
    ],
)
def test_a_finished_sweep_can_grow(finished, trained, tmp_path, argument, expected):
    sweep(tmp_path, argument)
    assert trained == expected


@pytest.mark.parametrize("change", ["optimizer.learning_rate=0.5", "data.train=synthetic:9"])
def test_a_changed_config_is_refused_before_anything_trains(finished, trained, tmp_path, capsys, change):
    assert sweep(tmp_path, f"--config.{change}", "--seeds=5,0") == 1
    assert f"holds another run: {change.partition('=')[0]}" in capsys.readouterr().err
    assert not trained
    assert json.loads((finished / "sweep.json").read_text())["seeds"] == [0, 1]


def test_jobs_share_the_runs_whenever_they_start(finished, trained, tmp_path, capsys):
    capsys.readouterr()
    for job in (2, 0, 1):
        assert sweep(tmp_path, f"--job={job}", "--jobs=3", "--config.steps=3") == 0
        assert ("±" in capsys.readouterr().out) == (job == 1)  # The last to finish prints the table.
    assert trained == [RUNS[2], RUNS[0], RUNS[3], RUNS[1]]


@pytest.mark.parametrize(("error", "tried"), [(UserError, 4), (Interrupted, 1)])
def test_a_failure_spares_the_other_runs_and_a_signal_stops_them(tmp_path, monkeypatch, capsys, error, tried):
    def train(config, workdir, overwrite):
        raise error("It stopped.")

    monkeypatch.setattr(launch, "train", train)
    assert sweep(tmp_path) == 1
    assert capsys.readouterr().err.count("It stopped.") == tried


def test_sigterm_during_a_runs_last_save_stops_the_sweep(tmp_path, monkeypatch, capsys):
    save = Checkpoints.save
    monkeypatch.setattr(Checkpoints, "save", lambda *a: (save(*a), os.kill(os.getpid(), signal.SIGTERM)))
    assert sweep(tmp_path) == 1
    assert capsys.readouterr().err.endswith("cod: Stopped and saved at step 2. Run the same command to go on.\n")
    assert [RunFolder(tmp_path / "sweep" / run).steps() for run in RUNS] == [[2], [], [], []]


def test_a_run_on_its_own_gpu_knows_the_launch_files_code(tmp_path, monkeypatch, capsys):
    file = tmp_path / "own.py"
    file.write_text(OWN_MODEL)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    assert main(["sweep", f"--config={file}", f"--workdir={tmp_path / 'sweep'}", "--per-gpu"]) == 0
    assert RunFolder(tmp_path / "sweep" / "a" / "seed0").record()["config"]["model.name"] == "sweeps_own"
    assert f"--code={file}" in capsys.readouterr().err


def test_each_run_sees_one_gpu(finished, tmp_path, monkeypatch, capsys):
    """Stand-ins take the runs' place, as starting four interpreters with JAX is slow."""
    script = "import os, sys; print(os.environ['CUDA_VISIBLE_DEVICES']); sys.exit(sys.argv[1].endswith('plain/seed1'))"
    popen = subprocess.Popen
    monkeypatch.setattr(
        subprocess, "Popen", lambda command, **options: popen([sys.executable, "-c", script, command[-1]], **options)
    )
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,5")
    assert sweep(tmp_path, "--per-gpu", "--config.batch_size=3", "--overwrite") == 1  # Not split over 4 devices.
    seen = [(finished / f"{run}.log").read_text().strip() for run in RUNS]
    assert seen[:2] == ["3", "5"] and set(seen) == {"3", "5"}
    notes = capsys.readouterr().err
    assert "plain, seed 1 failed" in notes and "Finished runs: 3 of 4." in notes
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    with pytest.raises(UserError, match="no NVIDIA GPU"):
        per_gpu.local_gpus()


@pytest.mark.parametrize(
    ("variant", "arguments", "message"),
    [
        ({"b": {"model.widht": 2}}, [], "variant b: The config has no field model.widht. Did you mean model.width?"),
        ({"b": {"epochs": "many"}}, [], "variant b: epochs must be of type int"),
        ({"b": {"optimizer.schedule": "wavy"}}, [], "variant b: optimizer.schedule is 'wavy'"),
        ({"b": {"accumulate": 2}}, [], "variant b: batch_size=4 cannot be split over 4 device(s) and accumulate=2"),
        ({"b": {"data.val": "absent"}}, [], "absent does not exist"),
        ({"b": {"seed": 3}}, [], "sets each run's seed itself"),
        ({"b": 3}, [], "must return"),
        ({"../b": {}}, [], "cannot name a folder"),
        ({"b[1]": {}}, [], "as it has [1] in it"),
        ({"A": {}}, [], "differ only in case"),
        ({}, ["--seeds=1,1"], "different whole numbers"),
        ({}, ["--job=2", "--jobs=2"], "from 0 to N - 1"),
        ({}, ["--jobs=2"], "Give both"),
        ({}, ["--config.data.test="], "--config.data.test=DATASET"),
        ({}, ["--config.distributed.processes=2"], "one host"),
        ({}, ["--config=quickstart"], "must define get_sweep()"),
    ],
)
def test_mistakes_are_named_before_anything_is_written(trained, tmp_path, capsys, variant, arguments, message):
    assert sweep(tmp_path, *arguments, plan={"variants": {"a": {}, **variant}, "seeds": [0]}) == 1
    assert message in capsys.readouterr().err
    assert not trained and not (tmp_path / "sweep").exists()


def test_a_folder_of_other_files_is_refused(tmp_path, capsys):
    (tmp_path / "sweep").mkdir()
    (tmp_path / "sweep" / "run.json").write_text("{}")
    assert sweep(tmp_path) == 1
    assert "no sweep folder" in capsys.readouterr().err
    assert [path.name for path in (tmp_path / "sweep").iterdir()] == ["run.json"]


def variants(preset):
    plan = launch_file(preset)["get_sweep"]()
    return {name: flat_fields(load_config(preset, fields)) for name, fields in plan["variants"].items()}


def test_the_me2f_ablation_is_table_2():
    rows = variants("me2f_ablation").values()
    ticks = ["".join(str(int(row[f"model.{name}"])) for name in ("rtem", "eem", "bgfm", "ppm")) for row in rows]
    assert ticks == ["0001", "0101", "0011", "0111", "1110", "1111"]


def test_the_camo_unet_ablation_runs_from_one_preset_to_the_other():
    rows = variants("camo_unet_ablation")
    standard, optimized = (flat_fields(load_config(name)) for name in ("camo_unet", "camo_unet_optimized"))
    assert rows == {
        "standard": standard,
        "rates_only": optimized | {"model.cbam": False},
        "cbam_only": standard | {"model.cbam": True},
        "optimized": optimized,
        "focal_loss": optimized | {"loss.kind": "focal"},
        **{f"no_{k}_attention": optimized | {f"model.{k}_attention": False} for k in ("spatial", "channel", "self")},
    }

"""The manual's commands and Python examples run, page by page, on small generated data.

Training itself is tested elsewhere. Here it checks its config and opens its data, then copies a finished tiny run.
That run stands in for the shipped model too, and a dry run reports the small model's costs.
"""

import contextlib
import functools
import importlib.util
import json
import re
import shlex
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

import cod_jax
from cod_jax import cli
from cod_jax.backbones import BACKBONES
from cod_jax.config import parse_overrides, resolved
from cod_jax.inference.export import write_export
from cod_jax.losses import LOSSES
from cod_jax.metrics import ScoreSheet
from cod_jax.report import costs
from cod_jax.spec import MODELS
from cod_jax.storage import saved_model
from cod_jax.training import dry_run, launch
from cod_jax.training.splits import TrainingData
from input_pipeline.datasets import open_datasets
from input_pipeline.synthetic import scene
from tests import plugin
from tests.configs import small
from tests.datasets import write_dataset

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)
SYNOPSIS = re.compile(r"\[--|\.\.\.|\$")
# A cluster, someone's dataset, or a sweep and what it makes.
NEEDS_MORE = re.compile(r"distributed\.|my_pets|runs/(ablation|idea|rehearsal)|maps/ours")


@functools.cache
def small_costs(dry_run=dry_run.dry_run):
    return dry_run(small(), "unmade")


@pytest.fixture
def desk(tiny_run, unrendered, tmp_path, monkeypatch):
    """A working folder with all that the pages name."""

    def check(config):
        config = resolved(config)
        TrainingData(config.data.train, config.data.val).check_apart(open_datasets(config.data.test, "test"))

    def train(config, workdir, **options):
        check(config)
        shutil.copytree(tiny_run, workdir, dirs_exist_ok=True)
        return {"synthetic": ScoreSheet.load(tiny_run / "scores" / "synthetic.json").summary()}

    def rehearse(config, workdir, **options):
        check(config)
        return small_costs()

    for seed, name in enumerate(["TrainDataset", "TestDataset/CAMO", "MyPhotos", "MyTest"], start=10):
        for parent in (tmp_path, tmp_path / "data"):
            write_dataset(parent / name, [scene(seed, index) for index in range(2)])
    camo = tmp_path / "TestDataset" / "CAMO"
    photos = dict.fromkeys(("more_photos", "card", "round1", "round2"), "Imgs")
    for name, source in {"their_maps": "GT", "maps/AINet/CAMO": "GT", **photos}.items():
        shutil.copytree(camo / source, tmp_path / name)
    shutil.copy(camo / "Imgs" / "0.png", tmp_path / "photo.jpg")
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    for name in ("quickstart", "me2f"):
        shutil.copytree(tiny_run, tmp_path / "runs" / name)
    write_export(saved_model.read_model(tiny_run), tmp_path / ".shipped")
    monkeypatch.setattr(saved_model, "SHIPPED_FOLDER", tmp_path / ".shipped")
    plugin.install(tmp_path, monkeypatch)
    for registry in (MODELS, BACKBONES, LOSSES):  # What a page's launch file defines must not outlive its test.
        monkeypatch.setitem(vars(registry), "_supplied", dict(registry._supplied))
    monkeypatch.setattr(launch, "train", train)
    monkeypatch.setattr(dry_run, "dry_run", rehearse)
    monkeypatch.setattr(dry_run, "TIMING_SECONDS", 0.01)
    wandb = SimpleNamespace(init=lambda project, config, sync_tensorboard: contextlib.nullcontext(json.dumps(config)))
    monkeypatch.setitem(sys.modules, "wandb", wandb)  # The real one would start a service.
    monkeypatch.setattr(costs, "TIMING_SECONDS", 0.01)
    monkeypatch.chdir(tmp_path)


def run_command(line):
    arguments = shlex.split(line, comments=True)[1:]
    if NEEDS_MORE.search(line):
        parsed = cli._parse(arguments)
        if "config" in parsed:
            resolved(cod_jax.load_config(parsed.config, parse_overrides(parsed.overrides)))
    else:
        assert cli.main(arguments) == 0, line


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_examples_run(page, desk):
    names = {}  # As in a notebook, an example may use what an earlier one defined.
    for language, block in BLOCK.findall(page.read_text()):
        if language == "python" and "onnxruntime" in block:
            if not importlib.util.find_spec("jax2onnx"):
                continue
            run_command("cod export --model=runs/quickstart --out=my-model --stablehlo --onnx")
        if named := re.match(r"# (\w+\.py)\n", block):
            Path(named[1]).write_text(block)
        if language == "python":
            exec(compile(block, page.name, "exec"), names)
            continue
        for line in block.replace("\\\n", " ").splitlines():
            if line.startswith("cod ") and not SYNOPSIS.search(line):
                run_command(line)


def anchors(page):
    """As GitHub makes them from headings."""
    headings = re.findall(r"^#+ (.*)", BLOCK.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists() and (not anchor or anchor in anchors(target)), f"{path}#{anchor}"

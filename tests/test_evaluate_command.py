"""`cod evaluate` and `cod_jax.evaluate`."""

import io
import json
import sys

import numpy as np
import pytest
from PIL import Image

import cod_jax
from cod_jax.cli import main
from cod_jax.inference.model import Model
from cod_jax.metrics import ScoreSheet
from input_pipeline.datasets import open_datasets
from input_pipeline.synthetic import scene
from tests.configs import TINY_DATA
from tests.datasets import write_dataset
from tests.untrained import write_untrained


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return cod_jax.load(write_untrained(tmp_path_factory.mktemp("export")))


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    pairs = [(image[: 60 + 9 * i], mask[: 60 + 9 * i]) for i in range(7) for image, mask in [scene(4, i)]]
    pairs[0] = pairs[0][0], pairs[0][1][:, :-2]  # A mask a little off its photo's size.
    write_dataset(tmp_path / "moths", pairs)
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def evaluate(model):
    return lambda *arguments: main(["evaluate", f"--model={model.source}", *map(str, arguments)])


@pytest.mark.parametrize("options", [[], ["--flip", "--size=16x48"]])
def test_evaluate_equals_predict_then_score(model, evaluate, options, capsys):
    assert main(["predict", "moths/Imgs", f"--model={model.source}", "--out=out", *options]) == 0
    assert main(["score", "out", "moths/GT", "--json"]) == 0
    scored = json.loads(capsys.readouterr().out)
    assert evaluate("moths", "--json", *options) == 0
    assert json.loads(capsys.readouterr().out) == {"moths": scored | {"trained_on": None}}


def test_scores_do_not_depend_on_batch_size_or_devices(model):
    one, four = (cod_jax.evaluate(model, "moths", batch_size=size)["moths"] for size in (1, 4))
    assert one["images"] + one["empty_images"] == 7 and four == pytest.approx(one, abs=1e-4)
    with pytest.raises(cod_jax.UserError, match="batch_size is 0"):
        cod_jax.evaluate(model, "moths", batch_size=0)


def test_it_says_how_many_photos_the_run_trained_on(tiny_run, project, capsys):
    (training,) = open_datasets(TINY_DATA["data.train"], "train")
    (photo, mask), fresh = training.load(5), [scene(40, index) for index in range(3)]
    shrunk = np.asarray(Image.fromarray(photo).resize((96, 96))), mask
    write_dataset(project / "leaky", [*fresh, training.load(2), shrunk])
    write_dataset(project / "clean", fresh)
    assert main(["evaluate", f"--model={tiny_run}", "leaky", "clean", "--json", "--save=saved"]) == 0
    printed, notes = capsys.readouterr()
    assert {name: scores["trained_on"] for name, scores in json.loads(printed).items()} == {"leaky": 2, "clean": 0}
    assert "trained on 2 of the 5 photos of leaky" in notes and ": 3, 4." in notes and "photos of clean" not in notes
    assert ScoreSheet.load("saved/leaky.json").sources["trained_on"] == "2"


def test_a_sheet_knows_its_model_setting_and_dataset_by_content(evaluate, model, project):
    assert evaluate("moths", "--save=plain") == 0
    (project / "moths").rename(project / "moved")
    assert evaluate("moved", "--save=wide", "--size=16x48") == 0
    plain, wide = ScoreSheet.load("plain/moths.json"), ScoreSheet.load("wide/moved.json")
    assert plain.origin.model == wide.origin.model == model.identity and plain.origin.input == wide.origin.input
    assert (plain.origin.setting, wide.origin.setting) == ("", "size=16x48")
    assert (plain.sources["size"], wide.sources["size"]) == ("32x32", "16x48")


def test_two_datasets_of_one_name_keep_their_own_sheets(model, project):
    for site, count in (("siteA", 2), ("siteB", 3), ("siteA", 2)):
        folder = write_dataset(project / site / "test", [scene(count, index) for index in range(count)])
        cod_jax.evaluate(model, folder, save="saved")
    assert sorted(len(ScoreSheet.load(file).rows) for file in (project / "saved").iterdir()) == [2, 3]


@pytest.mark.parametrize("change", ["model", "size", "foreign file"])
def test_other_scores_are_kept_and_that_is_found_before_any_work(evaluate, project, change, monkeypatch):
    assert evaluate("moths", "--save=saved") == 0
    file = project / "saved" / "moths.json"
    other = write_untrained(project / "other", seed=1)
    options = {"model": [f"--model={other}"], "size": ["--size=16x48"]}.get(change, [])
    if not options:
        file.write_text('{"mine": 1}')
    before = file.read_bytes()
    with monkeypatch.context() as patch:
        patch.delattr(Model, "map")
        assert evaluate("synthetic:2", "moths", "--save=saved", *options) == 1
    assert list(file.parent.iterdir()) == [file] and file.read_bytes() == before
    assert evaluate("moths", "--save=saved", "--overwrite", *options) == 0 and file.read_bytes() != before


def test_scores_are_saved_though_nobody_reads_the_output(model, monkeypatch):
    class ClosedPipe(io.StringIO):
        def write(self, text):
            raise EOFError

    monkeypatch.setattr(sys, "stdout", ClosedPipe())
    with pytest.raises(EOFError):
        main(["evaluate", f"--model={model.source}", "moths", "--save=saved"])
    assert ScoreSheet.load("saved/moths.json").rows


def test_a_url_is_refused_before_the_model_is_read(evaluate, model, project, capsys):
    assert evaluate("moths", "--model=./nothing", "--save=gs://bucket/scores") == 1
    assert "--save is a URL" in capsys.readouterr().err
    with pytest.raises(cod_jax.UserError, match="is a URL"):
        cod_jax.evaluate(model, "moths", save="gs://bucket/scores")
    assert [path.name for path in project.iterdir()] == ["moths"]

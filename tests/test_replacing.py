"""Who may replace a file: the one rule, as it applies to pictures, score sheets, and folders of results."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from cod_jax.cli import main
from cod_jax.metrics import ScoreSheet, score_sheet
from cod_jax.storage import sheets
from cod_jax.storage.pictures import check_pictures, write_picture
from cod_jax.storage.replacing import Origin
from cod_jax.storage.result_folder import ResultFolder
from input_pipeline.errors import UserError
from input_pipeline.images import SOFTWARE, png_text, write_png
from tests.test_report_support import square, write_squares

ORIGIN = Origin("model", "", "photo")


def check(path, origin=ORIGIN, **options):
    check_pictures([path], lambda _: origin, **options)


def test_a_picture_is_replaced_only_by_its_own_model_and_photo(tmp_path):
    write_picture(path := tmp_path / "a.png", square(1), ORIGIN)
    with Image.open(path) as image:
        image.verify()
    check(path)
    write_picture(path, square(2), ORIGIN)
    for other, reason in {
        Origin("other", "", "photo"): "another model",
        Origin("model", "flip", "photo"): "another model or setting",
        Origin("model", "", "other"): "another input",
    }.items():
        with pytest.raises(UserError, match=f"{reason}.*--overwrite"):
            check(path, other)
        with pytest.raises(UserError, match=reason):
            write_picture(path, square(3), other)
        check(path, other, overwrite=True)
    np.testing.assert_array_equal(Image.open(path), square(2))


@pytest.mark.parametrize(("keeps_text", "reason"), [(True, "has been edited"), (False, "not written by cod-jax")])
def test_a_corrected_picture_stays(tmp_path, keeps_text, reason):
    write_picture(path := tmp_path / "a.png", square(1), ORIGIN)
    write_png(path, square(2), text=png_text(path) if keeps_text else {})
    with pytest.raises(UserError, match=reason):
        check(path)


@pytest.mark.parametrize("name", ["b.png", "dogs/b.png"])
def test_two_models_never_share_a_folder(tmp_path, name):
    write_picture(tmp_path / name, square(1), Origin("model", "", "another photo"))
    check(tmp_path / "a.png", roots=[tmp_path])
    with pytest.raises(UserError, match=r"b\.png holds the result of another model"):
        check(tmp_path / "a.png", Origin("other"), roots=[tmp_path])


def test_a_picture_that_names_no_model_is_replaced_only_by_its_like(tmp_path):
    write_png(path := tmp_path / "a.png", square(1) // 2, text={"Software": SOFTWARE})
    check(path)
    with pytest.raises(UserError, match="holds other results"):
        write_picture(path, square(2) // 2, ORIGIN)
    write_picture(path, square(1) // 2 + 1, ORIGIN)
    assert png_text(path)["cod-jax model"] == "model"


@pytest.mark.parametrize("name", ["b.png", "dogs/b.png"])
def test_pictures_that_name_no_model_are_not_joined_unasked(tmp_path, name):
    (tmp_path / "dogs").mkdir()
    write_png(tmp_path / name, square(1), text={"Software": SOFTWARE})
    with pytest.raises(UserError, match=r"b\.png does not say which model.*--overwrite"):
        check(tmp_path / "a.png", roots=[tmp_path])
    write_picture(tmp_path / "a.png", square(1), ORIGIN, overwrite=True)
    for later in ("a.png", "c.png"):
        check(tmp_path / later, roots=[tmp_path])


def sheet(model="model", content="site A", dataset="test", shift=0, **sources):
    made = score_sheet(square(1, shift), square(1), dataset=dataset)
    made.origin = Origin(model, "", content) if model else None
    made.sources = {"model": "/runs/a", "checkpoint": "best", "flip": "false", **sources}
    return made


def names(folder):
    return sorted(file.name for file in folder.iterdir())


def test_two_datasets_of_one_name_keep_a_file_each(tmp_path):
    for content in ("site A", "site B", "site A", "site B"):
        sheets.save_sheets([sheet(content=content)], tmp_path)
    found = {name: ScoreSheet.load(tmp_path / name).origin.input for name in names(tmp_path)}
    assert found == {"test.json": "site A", "test-2.json": "site B"}
    with pytest.raises(UserError, match=r"test-2\.json holds the result of another model"):
        sheets.check_sheet_folder(tmp_path, "test", Origin("other", "", "site B"))
    assert sheets.save_sheets([sheet("other", "site B")], tmp_path, overwrite=True) == [tmp_path / "test-2.json"]


def test_a_sheet_that_names_no_model_is_replaced_only_by_its_like(tmp_path):
    sheet(model=None).save(file := tmp_path / "test.json")
    with pytest.raises(UserError, match="holds other results"):
        sheet(shift=1).save(file)
    assert sheets.save_sheets([sheet(dataset="test")], tmp_path) == [file]


def test_an_edited_sheet_loads_and_stays(tmp_path):
    sheet().save(file := tmp_path / "a.json")
    file.write_text(json.dumps(json.loads(file.read_text()) | {"method": "Renamed"}))
    with pytest.raises(UserError, match="has been edited"):
        sheet().save(file)
    assert ScoreSheet.load(file).method == "Renamed"


def test_a_run_removes_and_replaces_only_its_own_scores(tmp_path):
    (tmp_path / "CAMO.json").write_text("mine")
    sheets.save_sheets([sheet(dataset="NC4K"), sheet(None, dataset="Old"), sheet(None, dataset="Saved")], tmp_path)
    for _ in range(2):
        sheets.save_run_sheets([sheet(dataset="CAMO")], tmp_path)
    assert names(tmp_path) == ["CAMO-2.json", "CAMO.json", "NC4K.json", "Old.json", "Saved.json"]
    sheets.remove_run_sheets(tmp_path, ["CAMO", "NC4K", "Old"])
    assert names(tmp_path) == ["CAMO.json", "NC4K.json", "Saved.json"]


@pytest.fixture
def score(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, shift in {"GT": 0, "a": 1, "b": 2}.items():
        write_squares(tmp_path / name, shift)
    return lambda maps, *flags: main(["score", maps, "GT", *flags])


def test_score_saves_over_nothing_but_the_same_scores(score, tmp_path, capsys):
    (tmp_path / "run.json").write_text('{"format_version": 1}')
    assert [score("a", "--save=run.json"), score("a", "--save=gs://bucket/x.json")] == [1, 1]
    assert "run.json is not a file of scores" in capsys.readouterr().err
    assert [score(maps, "--save=x.json") for maps in "aab"] == [0, 0, 1]
    assert ScoreSheet.load("x.json").sources["predictions"] == str(tmp_path / "a")
    assert score("b", "--save=x.json", "--overwrite") == 0
    assert ScoreSheet.load("x.json").sources["predictions"] == str(tmp_path / "b")
    assert (tmp_path / "run.json").read_text() == '{"format_version": 1}' and not (tmp_path / "gs:").exists()


def test_score_says_when_our_masks_are_of_two_models(score, tmp_path, capsys):
    for index, file in enumerate((tmp_path / "a").iterdir()):
        write_picture(file, square(1), Origin(f"model{index % 2}"), overwrite=True)
    assert score("a", "--save=x.json") == 0
    assert "mixes the masks of 2 models" in capsys.readouterr().err
    assert ScoreSheet.load("x.json").sources["predicted_by"] == "model0, model1"


def test_a_closed_pipe_loses_no_scores(score):
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-u", "-m", "cod_jax", "score", "a", "GT", "--save=x.json"]
    subprocess.run(command, stdout=writer, stderr=writer)
    os.close(writer)
    assert len(ScoreSheet.load("x.json").rows) == 6


def test_a_folder_of_results_replaces_only_its_own_files(tmp_path):
    def write(files, overwrite=False):
        ResultFolder(tmp_path, "report", overwrite).write(files)
        return {path.name: path.read_text() for path in tmp_path.rglob("[!.]*.*")}

    (tmp_path / "mine.txt").write_text("mine")
    write({"index.html": b"1", "tables/a.tex": b"1", "tables/b.tex": b"1"})
    (tmp_path / "tables" / "b.tex").write_text("edited")
    with pytest.raises(UserError, match=r"b\.tex has been edited"):
        write({"index.html": b"2", "tables/b.tex": b"2"})
    assert (tmp_path / "index.html").read_text() == "1"
    assert write({"index.html": b"3"}) == {"mine.txt": "mine", "index.html": "3", "b.tex": "edited"}
    assert write({"tables/b.tex": b"4"}, overwrite=True) == {"mine.txt": "mine", "b.tex": "4"}


def test_an_interrupted_folder_can_be_written_again(tmp_path, monkeypatch):
    ResultFolder(tmp_path, "report", False).write({"a.txt": b"1", "b.txt": b"1"})
    replace = os.replace
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(os, "replace", lambda old, new: sys.exit() if str(new).endswith("b.txt") else replace(old, new))
        ResultFolder(tmp_path, "report", False).write({"a.txt": b"2", "b.txt": b"2"})
    ResultFolder(tmp_path, "report", False).write({"a.txt": b"3", "b.txt": b"3"})
    assert [(tmp_path / name).read_text() for name in ("a.txt", "b.txt")] == ["3", "3"]

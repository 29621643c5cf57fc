"""Scoring as users meet it: `cod score`, `cod_jax.score`, the table and the saved file."""

import json
import subprocess
import sys
import weakref
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import cod_jax
from cod_jax.cli import main
from cod_jax.metrics import METRICS, ScoreSheet, format_table, score_image, score_sheet
from input_pipeline.errors import UserError
from input_pipeline.images import write_png
from input_pipeline.parallel import worker_count

DATA = Path(__file__).resolve().parents[2] / "shared" / "data"
CLASSIC = ("s_measure", "weighted_f", "mae", "adaptive_e", "mean_e", "max_e", "adaptive_f", "mean_f", "max_f")
KEYS = {
    *CLASSIC,
    *("accuracy", "precision", "recall", "specificity", "dice", "iou", "f2", "mean_dice", "mean_iou"),
    *("images", "empty_images", "false_positive_rate"),
}
NAMES = ("a", "b <i>&é", "c.1")


@pytest.fixture
def arrays():
    rng = np.random.default_rng(0)
    masks = np.zeros((3, 40, 50), bool)
    for index, mask in enumerate(masks):
        mask[5 + index : 20, 8 : 25 + 5 * index] = True
    return (rng.integers(0, 150, masks.shape) + 100 * masks).astype(np.uint8), masks


@pytest.fixture
def folders(tmp_path, arrays):
    predictions, masks = tmp_path / "SomeNet" / "Frogs", tmp_path / "Frogs" / "GT"
    for folder, images in ((predictions, arrays[0]), (masks, arrays[1] * np.uint8(255))):
        folder.mkdir(parents=True)
        for name, image in zip(NAMES, images, strict=True):
            write_png(folder / f"{name}.png", image)
    return predictions, masks


@pytest.fixture
def run(capsys):
    def run(*arguments, status=0):
        assert main(["score", *map(str, arguments)]) == status
        return capsys.readouterr()

    return run


def test_json_is_the_only_output_and_equals_the_python_api(run, folders, arrays):
    out, err = run(*folders, "--json")
    assert json.loads(out) == cod_jax.score(*folders) == cod_jax.score(*arrays)
    assert set(json.loads(out)) == KEYS
    assert err == ""


def test_every_form_of_input_gives_the_same_scores(folders, arrays):
    predictions, masks = arrays
    expected = cod_jax.score(*folders)
    assert cod_jax.score(*(sorted(folder.iterdir()) for folder in folders)) == expected
    assert cod_jax.score((p / 255 for p in predictions), map(Image.fromarray, masks)) == expected
    assert cod_jax.score(predictions[..., None], list(masks.astype(int))) == expected
    single = cod_jax.score(*(str(folder / "a.png") for folder in folders))
    assert single["images"] == 1
    assert cod_jax.score(predictions[0], masks[0]) == single
    assert cod_jax.score(np.dstack([predictions[0]] * 3), Image.fromarray(masks[0])) == single


def test_a_generator_may_reuse_its_buffer_and_is_not_gathered_up(arrays):
    predictions, masks = arrays
    buffer, alive = np.empty_like(predictions[0]), []

    def reused():
        for index in range(90):
            buffer[:] = predictions[index % 3]
            yield buffer

    def watched():
        for index in range(90):
            assert sum(mask() is not None for mask in alive) <= 2 * worker_count() + 4
            mask = masks[index % 3].copy()
            alive.append(weakref.ref(mask))
            yield mask

    assert cod_jax.score(reused(), watched()) == pytest.approx({**cod_jax.score(*arrays), "images": 90})


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda p, m: (list(p[:2]), list(m)), "2 predictions and 3 masks"),
        (lambda p, m: (iter(p), iter(m[:1])), "masks ran out after 1"),
        (lambda p, m: ([], []), "nothing to score"),
        (lambda p, m: (p - 9.0, m), r"Scale them to \[0, 1\]"),
        (lambda p, m: ({"a.png"}, m), "Cannot score a set"),
        (lambda p, m: (None, m), "Cannot score a NoneType"),
    ],
)
def test_mistakes_in_python(arrays, make, message):
    with pytest.raises(UserError, match=message):
        cod_jax.score(*make(*arrays))


def test_maxima_come_from_the_averaged_curves(arrays):
    sheet = score_sheet(*arrays)
    curves = np.mean([score_image(*pair).curves for pair in zip(*arrays, strict=True)], axis=0)
    np.testing.assert_allclose(list(sheet.curves().values()), curves)
    summary = sheet.summary()
    assert [summary["max_f"], summary["max_e"]] == pytest.approx(curves[2:].max(axis=1))
    assert [summary["mean_f"], summary["mean_e"]] == pytest.approx(curves[2:].mean(axis=1))


def test_empty_masks_are_counted_apart(run, folders):
    before = cod_jax.score(*folders)
    for name, (level, pixels) in {"black": (0, 0), "faint": (127, 900), "speck": (255, 1), "alarm": (128, 2)}.items():
        prediction = np.zeros((40, 50), np.uint8)
        write_png(folders[1] / f"{name}.png", prediction)
        prediction.ravel()[:pixels] = level
        write_png(folders[0] / f"{name}.png", prediction)
    assert cod_jax.score(*folders) == {**before, "empty_images": 4, "false_positive_rate": 0.25}
    assert "4 images have no object, counted apart; false-positive rate 0.2500" in run(*folders).out


def test_with_only_empty_masks_the_scores_are_none(tmp_path):
    sheet = score_sheet(np.zeros((5, 5)), np.zeros((5, 5)))
    expected = {"images": 0, **dict.fromkeys(METRICS), "empty_images": 1, "false_positive_rate": 0}
    sheet.save(tmp_path / "scores.json")
    assert sheet.summary() == ScoreSheet.load(tmp_path / "scores.json").summary() == expected
    assert format_table({"x": expected}).splitlines()[1].split()[:4] == ["x", "0", "-", "-"]


def test_masks_of_zeros_and_ones_are_not_empty(folders, arrays):
    for name, mask in zip(NAMES, arrays[1], strict=True):
        write_png(folders[1] / f"{name}.png", mask.astype(np.uint8))
    assert cod_jax.score(*folders) == cod_jax.score(*arrays)


def test_resizing_gets_one_note_and_leaves_the_files_alone(run, folders, arrays, tmp_path):
    for name, prediction in zip(NAMES[:2], arrays[0], strict=False):
        write_png(folders[0] / f"{name}.png", prediction[::2, ::2])
    before = (folders[0] / "a.png").read_bytes()
    out, err = run(*folders, "--json", f"--save={tmp_path / 'scores.json'}")
    assert err.count("resized") == 1 and "2 of 3" in err
    assert json.loads(out)["images"] == 3
    assert (folders[0] / "a.png").read_bytes() == before


def test_mistakes_on_the_command_line(run, folders, tmp_path):
    predictions, masks = folders

    def refused(*arguments):
        out, err = run(*arguments, status=1)
        assert out == "" and len(err.splitlines()) <= 2
        return err

    assert "nowhere does not exist" in refused(tmp_path / "nowhere", masks)
    assert "two folders, or two files" in refused(predictions / "a.png", masks)
    assert "--images" in refused(*folders, f"--images={tmp_path / 'nowhere'}")
    assert "is a folder" in refused(*folders, f"--save={masks}")
    assert "names an input" in refused(*folders, f"--save={masks / 'a.png'}")
    renamed = (predictions / "a.png").rename(tmp_path / "map.dat")
    assert "names an input" in refused(renamed, masks / "a.png", f"--save={renamed}")
    assert "1 mask with no prediction" in refused(*folders)
    (predictions / "a.png").write_bytes(renamed.read_bytes()[:200])
    assert f"Cannot read {predictions / 'a.png'}" in refused(*folders)


def test_save_and_load(run, folders, tmp_path):
    predictions, masks = folders
    images, file = masks.with_name("Imgs"), tmp_path / "new" / "scores.json"
    images.mkdir()
    summary = json.loads(run(*folders, "--json", f"--save={file}").out)
    sheet = ScoreSheet.load(file)
    assert (sheet.method, sheet.dataset) == ("SomeNet", "Frogs")
    assert sheet.sources == {"predictions": str(predictions), "masks": str(masks), "images": str(images)}
    assert sheet.summary() == pytest.approx(summary, abs=1e-12)
    assert sheet.rows == score_sheet(*folders).rows
    assert tuple(row["key"] for row in sheet.rows) == NAMES

    images.rmdir()
    run(*folders, f"--save={file}")
    assert "images" not in ScoreSheet.load(file).sources
    run(*folders, f"--save={file}", "--name=<b>100%", f"--images={tmp_path}")
    sheet = ScoreSheet.load(file)
    assert (sheet.method, sheet.sources["images"]) == ("<b>100%", str(tmp_path))


def test_a_failed_save_keeps_the_old_file(tmp_path, monkeypatch):
    def full_disk(descriptor):
        raise OSError(28, "No space left on device")

    file = tmp_path / "scores.json"
    ScoreSheet("old").save(file)
    monkeypatch.setattr("os.fsync", full_disk)
    with pytest.raises(UserError, match=r"scores\.json: No space"):
        ScoreSheet("new").save(file)
    assert ScoreSheet.load(file).method == "old"
    assert list(tmp_path.iterdir()) == [file]


def test_load_refuses_other_files(tmp_path, arrays):
    file = tmp_path / "scores.json"
    score_sheet(*arrays).save(file)
    good = json.loads(file.read_text())
    for text in ("{", "[]", "{}", json.dumps({**good, "rows": [{"key": "a"}]}), json.dumps({**good, "curves": {}})):
        file.write_text(text)
        with pytest.raises(UserError, match="not a file of scores"):
            ScoreSheet.load(file)
    file.write_text(json.dumps({**good, "version": 99}))
    with pytest.raises(UserError, match="version 99"):
        ScoreSheet.load(file)


def test_a_metric_is_one_file_and_older_scores_still_load(tmp_path, arrays):
    score_sheet(*arrays).save(tmp_path / "old.json")
    (tmp_path / "brightest.py").write_text(
        "from cod_jax.metrics.measures import Metric\n"
        "METRICS = {'brightest': Metric('brightest')}\n"
        "def measure(prediction, mask, histograms): return {'brightest': float(prediction.max())}\n"
    )
    program = """if True:
        import pkgutil, sys
        find = pkgutil.iter_modules  # As if the file lay among the others.
        pkgutil.iter_modules = lambda path, prefix: (path.append(sys.argv[1]), find(path, prefix))[1]
        from cod_jax.metrics import ScoreSheet, score_sheet
        import numpy as np
        score_sheet(np.eye(4) / 5, np.eye(4, dtype=bool)).save("new.json")
        print([ScoreSheet.load(file).summary()["brightest"] for file in ("old.json", "new.json")])
    """
    result = subprocess.run([sys.executable, "-c", program, tmp_path], cwd=tmp_path, capture_output=True, text=True)
    assert result.stdout == "[None, 51.0]\n", result.stderr
    assert ScoreSheet.load(tmp_path / "new.json").summary()["dice"] == 0


def test_the_table_is_aligned_and_names_stay_text(arrays):
    summary = cod_jax.score(*arrays)
    header, *rows = format_table({"[red]x[/]": summary, "two\nlines": summary}).splitlines()
    assert "weighted F" in header and "mean E" in header
    assert [row.split()[:2] for row in rows] == [["[red]x[/]", "3"], ["two\\nlines", "3"]]
    assert {len(row) for row in rows} == {len(header)}


def test_scoring_imports_no_heavy_library(folders):
    program = (
        "import sys; from cod_jax.cli import main; assert main(sys.argv[1:]) == 0;"
        "assert not {'jax', 'tensorflow', 'scipy'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program, "score", *folders], check=True, capture_output=True)


@pytest.mark.skipif(not (DATA / "scoring").is_dir(), reason="the real scoring data is not beside the checkout")
@pytest.mark.parametrize(
    ("predictions", "masks", "figures"),
    [
        (
            "scoring/matlab/pred",
            "scoring/matlab/GT",
            (0.9601720, 0.9555030, 0.0233084, 0.9830848, 0.9724214, 0.9846486, 0.9782573, 0.9599618, 0.9823063),
        ),
        (
            "scoring/ainet/CAMO",
            "cod/TestDataset/CAMO/GT",
            (0.8396840, 0.7925749, 0.0560624, 0.9116421, 0.9092588, 0.9126415, 0.8176136, 0.8170862, 0.8272984),
        ),
    ],
)
def test_pysodmetrics_figures_on_real_maps(predictions, masks, figures):
    summary = cod_jax.score(DATA / predictions, DATA / masks)
    assert [summary[name] for name in CLASSIC] == pytest.approx(figures, abs=1e-6)

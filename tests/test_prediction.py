"""`cod predict`, `cod evaluate` and the Python API, on a trained run."""

import json
import shutil

import numpy as np
import pytest
from PIL import Image

import cod_jax
from cod_jax.cli import main
from cod_jax.inference.evaluation import evaluate_dataset
from input_pipeline.datasets import open_datasets
from input_pipeline.synthetic import scene
from tests.datasets import write_dataset


@pytest.fixture(scope="module")
def model(tiny_run):
    return cod_jax.load(tiny_run)


@pytest.fixture
def dataset(tmp_path):
    pairs = [(image[: 60 + 9 * i], mask[: 60 + 9 * i]) for i in range(7) for image, mask in [scene(4, i)]]
    pairs[0] = pairs[0][0], pairs[0][1][:, :-2]  # A mask a little off its photo's size.
    return write_dataset(tmp_path / "moths", pairs)


@pytest.fixture
def predict(tiny_run):
    return lambda out, *arguments: main(["predict", f"--model={tiny_run}", f"--out={out}", *map(str, arguments)])


def pixels(path):
    return np.asarray(Image.open(path))


def test_paths_pil_images_and_arrays_agree(model, dataset):
    path = dataset / "Imgs" / "3.png"
    expected = model.predict(path)
    assert expected.dtype == np.float32 and expected.shape == (87, 128) and 0 <= expected.min() < expected.max() <= 1
    for same in (str(path), Image.open(path), pixels(path)):
        np.testing.assert_array_equal(model.predict(same), expected)
    np.testing.assert_allclose(list(model.predict_many([path] * 5)), [expected] * 5, atol=1e-5)


@pytest.mark.parametrize("shape", [(1, 1), (2, 3000), (50, 50)])
def test_black_and_odd_photos_give_finite_masks(model, shape):
    mask = model.predict(np.zeros(shape, np.uint8))
    assert mask.shape == shape and np.isfinite(mask).all()


def test_flip_averaging_is_symmetric(model):
    photo = scene(4, 0)[0]
    np.testing.assert_allclose(model.predict(photo, True), model.predict(photo[:, ::-1], True)[:, ::-1], atol=1e-4)
    assert not np.allclose(model.predict(photo, True), model.predict(photo), atol=1e-3)


def test_evaluate_equals_predict_then_score(tiny_run, dataset, predict, tmp_path, capsys):
    assert predict(tmp_path / "out", dataset / "Imgs") == 0
    assert main(["score", str(tmp_path / "out"), str(dataset / "GT"), "--json"]) == 0
    scored = json.loads(capsys.readouterr().out)
    assert main(["evaluate", f"--model={tiny_run}", str(dataset), "--json"]) == 0
    assert json.loads(capsys.readouterr().out) == {"moths": scored}


def test_scores_do_not_depend_on_batch_size_or_devices(model, dataset):
    (opened,) = open_datasets(str(dataset), "test")
    one, four = (evaluate_dataset(model, opened, batch_size=size).summary() for size in (1, 4))
    assert one["images"] + one["empty_images"] == 7 and four == pytest.approx(one, abs=1e-4)


def test_every_kind_of_picture(model, dataset, predict, tmp_path):
    photo = dataset / "Imgs" / "3.png"
    for _ in range(2):  # Its own outputs may be written again.
        assert predict(tmp_path / "out", photo, "--overlay", "--cutout", "--binary", "--edge") == 0
    mask = pixels(tmp_path / "out" / "3.png")
    assert np.abs(mask - 255 * model.predict(photo)).max() < 0.51
    np.testing.assert_array_equal(pixels(tmp_path / "out-binary" / "3.png"), (mask >= 128) * 255)
    np.testing.assert_array_equal(pixels(tmp_path / "out-cutout" / "3.png")[..., 3], mask)
    assert np.abs(pixels(tmp_path / "out-edge" / "3.png") - 255 * model.maps(photo)["edge"]).max() < 0.51
    assert pixels(tmp_path / "out-overlay" / "3.png").shape == (87, 128, 3)


def test_namesakes_each_get_a_mask(predict, tmp_path):
    names = ["a/x.png", "a/x.jpg", "a/sub/x.png", "b/x.png", "b/é <i>[red] v1.2.png", "c/x.png"]
    for width, name in enumerate(names, start=10):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (width, 5)).save(tmp_path / name)
    assert predict(tmp_path / "out", tmp_path / "a", tmp_path / "b", tmp_path / "c" / "x.png") == 0
    assert sorted(pixels(path).shape[1] for path in (tmp_path / "out").rglob("*.png")) == list(range(10, 16))
    assert (tmp_path / "out" / "é <i>[red] v1.2.png").exists()


def test_a_broken_photo_is_named_and_the_rest_are_written(dataset, predict, tmp_path, capsys):
    (dataset / "Imgs" / "broken.jpg").write_text("not a photo")
    assert predict(tmp_path / "out", dataset / "Imgs") == 1
    assert "broken.jpg" in capsys.readouterr().err and len(list((tmp_path / "out").iterdir())) == 7


@pytest.mark.parametrize("out", ["Imgs", "Imgs/masks", "GT"])
def test_inputs_and_ground_truth_are_never_overwritten(dataset, predict, out, capsys):
    for mask in (dataset / "GT").iterdir():  # So that no name clashes.
        mask.rename(mask.with_stem(f"{mask.stem}_mask"))
    before = {path: path.read_bytes() for path in dataset.rglob("*.png")}
    assert predict(dataset / out, dataset / "Imgs") == 1
    assert "Choose another" in capsys.readouterr().err
    assert {path: path.read_bytes() for path in dataset.rglob("*.png")} == before


def test_a_missing_or_damaged_model_is_named(tiny_run, tmp_path):
    with pytest.raises(cod_jax.UserError, match="no model at"):
        cod_jax.load(tmp_path / "nothing")
    with pytest.raises(cod_jax.UserError, match=r"Choose one of .*12"):
        cod_jax.load(tiny_run, checkpoint=999)
    run = shutil.copytree(tiny_run, tmp_path / "run")
    shutil.rmtree(run / "checkpoints" / "12" / "variables" / "ocdbt.process_0")
    with pytest.raises(cod_jax.UserError, match="incomplete or damaged"):
        cod_jax.load(run, checkpoint="last")

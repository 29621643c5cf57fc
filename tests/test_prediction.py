"""Loading a model, and predicting from Python."""

import json
import pickle
import shutil
import subprocess
import sys
import threading
import weakref
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from PIL import Image, ImageSequence

import cod_jax
from cod_jax.cli import main
from cod_jax.inference import photos
from cod_jax.inference.prediction import predict
from input_pipeline import parallel
from input_pipeline.synthetic import scene
from tests.datasets import write_dataset
from tests.untrained import write_untrained

FRAMES = [scene(4, index)[0] for index in range(20)]


@pytest.fixture(scope="module")
def export(tmp_path_factory):
    return write_untrained(tmp_path_factory.mktemp("export"))


@pytest.fixture(scope="module")
def model(export):
    return cod_jax.load(export)


def assert_predicts_each(model, images, twins):
    expected = [model.predict(twin) for twin in twins]
    assert not np.allclose(expected[0], expected[1], atol=1e-2)
    np.testing.assert_allclose(list(model.predict_many(images)), expected, atol=1e-5)


def test_paths_pil_images_and_arrays_agree(model, tmp_path):
    path = tmp_path / "photo.png"
    Image.fromarray(FRAMES[3][:87]).save(path)
    expected = model.predict(path)
    assert expected.dtype == np.float32 and expected.shape == (87, 128) and 0 <= expected.min() < expected.max() <= 1
    sources = (str(path), Image.open(path), FRAMES[3][:87], jnp.asarray(FRAMES[3][:87]))
    for same in sources:
        np.testing.assert_array_equal(model.predict(same), expected)
    np.testing.assert_allclose(list(model.predict_many([path, *sources])), [expected] * 5, atol=1e-5)


@pytest.mark.parametrize("shape", [(1, 1), (2, 3000), (50, 50)])
def test_black_and_odd_photos_give_finite_masks(model, shape):
    mask = model.predict(np.zeros(shape, np.uint8))
    assert mask.shape == shape and np.isfinite(mask).all()


def test_flip_averaging_is_symmetric(model):
    photo = FRAMES[0]
    np.testing.assert_allclose(model.predict(photo, True), model.predict(photo[:, ::-1], True)[:, ::-1], atol=1e-4)
    np.testing.assert_allclose(next(model.predict_many([photo], True)), model.predict(photo, True), atol=1e-5)
    assert not np.allclose(model.predict(photo, True), model.predict(photo), atol=1e-3)


def test_a_generator_may_refill_one_buffer(model):
    def camera():
        buffer = np.empty_like(FRAMES[0])
        for frame in FRAMES:
            buffer[:] = frame
            yield buffer

    assert_predicts_each(model, camera(), FRAMES)


@pytest.mark.parametrize("name", ["film.tiff", "film.png"])
def test_pillows_frame_iterator_gives_each_frames_mask(model, name, tmp_path):
    first, *rest = map(Image.fromarray, FRAMES)
    first.save(tmp_path / name, save_all=True, append_images=rest)
    assert_predicts_each(model, ImageSequence.Iterator(Image.open(tmp_path / name)), FRAMES)


def test_any_stack_of_images_is_predicted_one_by_one(model):
    class Convertible:
        def __array__(self, dtype=None, copy=None):
            return stack

    stack = np.stack(FRAMES[:3])
    for same in (stack, jnp.asarray(stack), Convertible()):
        assert_predicts_each(model, same, stack)
    assert_predicts_each(model, stack[:, None, ..., 0], stack[..., 0])
    halves = (stack / 255).astype(jnp.bfloat16)
    assert_predicts_each(model, halves, halves.astype(np.float32))


@pytest.mark.parametrize("one", [FRAMES[0], FRAMES[0][..., 0], "photo.jpg", Image.new("RGB", (8, 8))], ids=type)
def test_predict_many_refuses_one_image_at_once(model, one):
    with pytest.raises(cod_jax.UserError, match=r"takes several images.*Call predict"):
        model.predict_many(one)


@pytest.mark.parametrize("way", ["predict_many", "predict", "evaluate"])
def test_decoded_photos_fit_the_budget_whatever_the_cores(export, model, way, tmp_path, monkeypatch):
    """Counts the bytes of the decoded photos that are alive, with a budget that three of them use up."""
    dataset = write_dataset(tmp_path / "set", [scene(4, index) for index in range(24)])
    monkeypatch.setattr(parallel, "worker_count", lambda: 16)
    monkeypatch.setattr(parallel, "BYTE_BUDGET", 3 * photos.bytes_to_predict(FRAMES[0]))
    alive, totals, lock = weakref.WeakValueDictionary(), [], threading.Lock()
    preprocess = type(model.preprocessing).image

    def counting(self, photo):
        with lock:
            alive[len(totals)] = photo
            totals.append(sum(held.nbytes for held in alive.values()))
        return preprocess(self, photo)

    monkeypatch.setattr(type(model.preprocessing), "image", counting)
    if way == "predict_many":
        list(model.predict_many(sorted((dataset / "Imgs").iterdir())))
    elif way == "predict":
        options = [f"--model={export}", f"--out={tmp_path / 'out'}", "--overlay", "--cutout", "--batch-size=4"]
        assert main(["predict", str(dataset / "Imgs"), *options]) == 0
    else:
        cod_jax.evaluate(model, dataset)
    assert len(totals) == 24 and max(totals) <= 3 * FRAMES[0].nbytes


@pytest.mark.parametrize(("size", "sides"), [(48, (48, 48)), ((16, 48), (16, 48)), ("16x48", (16, 48))])
def test_the_input_size_can_be_changed(export, size, sides):
    model, photo = cod_jax.load(export, size=size), FRAMES[0][: sides[0], : sides[1]]
    logits = jax.jit(model.network.apply, static_argnums=2)(model.variables, photo[None], False).mask[0]
    np.testing.assert_allclose(model.predict(photo), 1 / (1 + np.exp(-np.asarray(logits))), atol=1e-5)


@pytest.mark.parametrize("size", [0, "wide", 100_000, (32, 32, 3)])
def test_a_bad_size_is_refused_before_the_model_is_read(size, tmp_path):
    with pytest.raises(cod_jax.UserError, match="--size"):
        cod_jax.load(tmp_path / "nothing", size=size)


OWN_NETWORK = """
import dataclasses
import flax.linen as nn
from cod_jax import Predictions
from cod_jax.config import default_config
from tests.small_model import SPEC

class Table(nn.Module):
    @nn.compact
    def __call__(self, images, train):
        return Predictions(images[..., 0] / 255 + self.param("table", nn.initializers.zeros, images.shape[1:3]))

MODELS = {"table": dataclasses.replace(SPEC, network=lambda config, dtype: Table())}

def get_config():
    return default_config("table")
"""

IN_A_FRESH_PROCESS = """
import json, logging, multiprocessing, sys, warnings
from PIL import Image, ImageFile
import cod_jax, jax, numpy as np

def settings():
    loggers = [logging.root, logging.getLogger("cod_jax")]
    return {
        "logging": repr([(one.handlers, one.level, one.propagate) for one in loggers] + [logging.getLoggerClass()]),
        "warnings": repr([warnings.filters, warnings.showwarning]),
        "pillow": repr([Image.MAX_IMAGE_PIXELS, ImageFile.LOAD_TRUNCATED_IMAGES]),
    }

def refusal(work):
    try:
        work()
    except cod_jax.UserError as error:
        return str(error)

def in_child(index):
    ways = [lambda: model.predict(photo), lambda: model.predict_many([photo]), lambda: cod_jax.load(run)]
    return refusal(ways[index])

run, own, code, photo = sys.argv[1:]
before = settings()
cod_jax.load(run)
without_code = refusal(lambda: cod_jax.load(own))
model = cod_jax.load(own, code=code)
mean = float(next(model.predict_many([photo])).mean())
after = settings()
with multiprocessing.get_context("fork").Pool(1) as pool:
    forked = pool.map_async(in_child, range(3)).get(60)
print(json.dumps({"before": before, "after": after, "without_code": without_code, "mean": mean, "forked": forked}))
"""


@pytest.fixture(scope="module")
def own_code(tmp_path_factory):
    """An export of a network that only a launch file defines, and that file."""
    folder = tmp_path_factory.mktemp("own")
    (folder / "launch.py").write_text(OWN_NETWORK)
    return write_untrained(folder / "export", config=cod_jax.load_config(folder / "launch.py")), folder / "launch.py"


def test_a_fresh_process_keeps_its_settings_runs_only_named_code_and_is_warned_off_forking(own_code, tmp_path):
    shutil.unpack_archive(Path(__file__).with_name("formats") / "run-v1-camo_unet.zip", tmp_path)  # It needs Orbax.
    Image.new("RGB", (9, 9)).save(tmp_path / "black.png")
    command = [sys.executable, "-c", IN_A_FRESH_PROCESS, tmp_path / "model", *own_code, tmp_path / "black.png"]
    found = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True, timeout=300).stdout)
    assert found["after"] == found["before"]
    assert "--code" in found["without_code"]
    table = cod_jax.load(own_code[0]).variables["params"]["table"]
    assert found["mean"] == pytest.approx(1 / (1 + np.exp(-table.mean())), abs=0.01)
    assert [refusal.count('get_context("spawn")') for refusal in found["forked"]] == [1, 1, 1]


def test_a_network_that_is_tied_to_its_size_says_so(own_code):
    with pytest.raises(cod_jax.UserError, match="does not fit its weights at 48x48"):
        cod_jax.load(own_code[0], size=48).predict(FRAMES[0])


def test_sending_a_model_to_a_pool_names_spawn(model):
    with pytest.raises(cod_jax.UserError, match="spawn"):
        pickle.dumps(model.predict)


def test_a_missing_edge_map_is_named(model, tmp_path):
    dataset = write_dataset(tmp_path / "set", [scene(4, index) for index in range(3)])
    with pytest.raises(cod_jax.UserError, match="predicts no edge map"):
        predict(model, dataset / "Imgs", out=tmp_path / "out", edge=True)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("has_cpu_backend", [True, False])
def test_its_cost_is_counted_with_or_without_a_cpu_backend(model, has_cpu_backend, monkeypatch):
    if not has_cpu_backend:  # As under JAX_PLATFORMS=cuda, where only a compiled program can be analysed.
        devices = jax.local_devices()

        def local_devices(backend=None):
            if backend == "cpu":
                raise RuntimeError("Unknown backend cpu")
            return devices

        monkeypatch.setattr(jax, "local_devices", local_devices)
        monkeypatch.setattr(jax.stages.Lowered, "cost_analysis", lambda self: None)
    cost = model.cost()
    assert cost["parameters"] == 3 * 3 * 3 * 4 + 2 * 4 + 4 + 1
    assert cost["flops"] == pytest.approx(2 * 32 * 32 * (3 * 3 * 3 * 4 + 4), rel=0.2)


def test_a_missing_model_or_checkpoint_is_named(tiny_run, tmp_path):
    with pytest.raises(cod_jax.UserError, match="no model at"):
        cod_jax.load(tmp_path / "nothing")
    with pytest.raises(cod_jax.UserError, match=r"Choose one of .*12"):
        cod_jax.load(tiny_run, checkpoint=999)

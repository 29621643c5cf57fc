"""`cod predict`: the pictures that it writes, and the files that it leaves alone."""

import shutil

import numpy as np
import pytest
from PIL import Image, ImageCms, PngImagePlugin

import cod_jax
from cod_jax.cli import main
from cod_jax.inference import prediction
from cod_jax.storage.pictures import read_origin
from cod_jax.storage.replacing import Origin
from input_pipeline.images import content_id
from input_pipeline.synthetic import scene
from tests.datasets import write_dataset
from tests.untrained import write_untrained

PHOTO = scene(4, 9)[0]


@pytest.fixture(scope="module")
def exports(tmp_path_factory):
    return [write_untrained(tmp_path_factory.mktemp("export"), seed) for seed in (0, 1)]


@pytest.fixture(scope="module")
def model(exports):
    return cod_jax.load(exports[0])


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    """The working folder, with three photos in Imgs and their masks in GT."""
    monkeypatch.chdir(write_dataset(tmp_path, [scene(4, index) for index in range(3)]))
    return tmp_path


@pytest.fixture
def predict(exports):
    return lambda *arguments: main(["predict", f"--model={exports[0]}", "--out=out", *map(str, arguments)])


def pixels(path):
    return np.asarray(Image.open(path))


def files(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_every_kind_of_picture(tiny_run, predict):
    model = cod_jax.load(tiny_run)
    assert predict("Imgs/1.png", f"--model={tiny_run}", "--overlay", "--cutout", "--binary", "--edge") == 0
    mask = pixels("out/1.png")
    assert np.abs(mask - 255 * model.predict("Imgs/1.png")).max() < 0.51
    np.testing.assert_array_equal(pixels("out-binary/1.png"), (mask >= 128) * 255)
    np.testing.assert_array_equal(pixels("out-cutout/1.png")[..., 3], mask)
    assert np.abs(pixels("out-edge/1.png") - 255 * model.maps("Imgs/1.png")["edge"]).max() < 0.51
    assert pixels("out-overlay/1.jpg").shape == (128, 128, 3)


def test_pictures_keep_the_photos_transparency_and_colour_profile(predict):
    alpha = np.full((128, 128), 255, np.uint8)
    alpha[:40], alpha[40:80] = 0, 100
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    Image.fromarray(np.dstack([PHOTO, alpha])).save("Imgs/erased.png", icc_profile=profile)
    assert predict("Imgs/erased.png", "--cutout", "--overlay") == 0
    paths = ("out/erased.png", "out-cutout/erased.png", "out-overlay/erased.jpg")
    mask, cutout, _ = map(pixels, paths)
    assert mask[:40].any() and not cutout[:40].any()
    assert np.abs(cutout[..., 3] - mask * (alpha / 255)).max() < 0.51
    np.testing.assert_array_equal(cutout[cutout[..., 3] > 0, :3], PHOTO[cutout[..., 3] > 0])
    profiles = [Image.open(path).info.get("icc_profile") for path in paths]
    assert profiles == [None, profile, profile]


@pytest.mark.parametrize(("gain", "offset"), [(16, 0), (3, 29_000)], ids=["12-bit camera", "thermal"])
def test_a_deep_photos_cutout_is_that_of_its_8_bit_twin(predict, gain, offset):
    grey = PHOTO[..., 0].copy()
    grey[:2], grey[-2:] = 0, 255
    Image.fromarray(grey).save("Imgs/twin.png")
    Image.fromarray(grey.astype(np.uint16) * gain + offset).save("Imgs/deep.png")
    assert predict("Imgs/twin.png", "Imgs/deep.png", "--cutout") == 0
    assert pixels("out-cutout/deep.png")[..., :3].mean() > 30
    np.testing.assert_allclose(pixels("out-cutout/deep.png").astype(int), pixels("out-cutout/twin.png"), atol=1)


def test_each_frame_gets_a_mask_and_skipped_files_are_named(predict, project, model, capsys):
    Image.fromarray(PHOTO).save("Imgs/burst.tiff", save_all=True, append_images=[Image.new("RGB", (128, 128))] * 2)
    for name in ("raw.cr2", "notes.txt"):
        (project / "Imgs" / name).write_bytes(b"\0" * 16)
    assert predict("Imgs") == 0
    notes = capsys.readouterr().err
    assert len(files(project / "out" / "burst.tiff")) == 3 and "raw.cr2" in notes and "notes" not in notes
    assert np.abs(pixels("out/burst.tiff/000000.png") - 255 * model.predict(PHOTO)).max() < 0.51


def test_namesakes_each_get_a_mask(predict, project):
    names = {
        "a/x.png": "x.png",
        "a/x.jpg": "x.jpg",
        "a/sub/x.png": "sub/x",
        "b/x.png": "b/x",
        "b/é <i>[red] v1.2.png": "é <i>[red] v1.2",
        "c/x.png": "c/x",
        "d/c/x.png": "c/x-2",
    }
    for width, name in enumerate(names, start=10):
        (project / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (width, 5)).save(name)
    assert predict("a", "b", "c/x.png", "d/c/x.png") == 0
    assert [pixels(f"out/{key}.png").shape[1] for key in names.values()] == list(range(10, 17))


def test_broken_photos_are_named_and_the_rest_are_written(predict, project, model, capsys):
    (project / "Imgs" / "broken.jpg").write_text("not a photo")
    (project / "Imgs" / "+gone.jpg").symlink_to("nowhere.jpg")
    assert predict("Imgs") == 1
    errors = capsys.readouterr().err
    assert "broken.jpg" in errors and "+gone.jpg" in errors and len(files(project / "out")) == 3
    with pytest.raises(cod_jax.UserError, match=r"broken\.jpg"):
        prediction.predict(model, "Imgs", out="twin")
    assert sorted(files(project / "twin").values()) == sorted(files(project / "out").values())


@pytest.mark.parametrize("options", [[], ["--overwrite"]])
@pytest.mark.parametrize("out", ["Imgs", "Imgs/masks", "GT"])
def test_inputs_and_ground_truth_are_never_overwritten(predict, project, out, options, capsys):
    before = files(project)
    assert predict("Imgs", f"--out={out}", *options) == 1
    assert "Choose another" in capsys.readouterr().err and files(project) == before


def test_a_photo_that_links_into_the_output_folder_is_not_overwritten(predict, project):
    assert predict("Imgs") == 0
    (project / "links").mkdir()
    (project / "links" / "1.png").symlink_to(project / "out" / "1.png")
    before = files(project)
    assert predict("links", "--overwrite") == 1 and files(project) == before


def test_a_mask_records_its_model_setting_and_photo(predict, model):
    assert predict("Imgs/1.png", "--size=32") == predict("Imgs/1.png", "--out=other", "--flip", "--size=16x48") == 0
    assert read_origin("out/1.png").origin == Origin(model.identity, "", content_id("Imgs/1.png"))
    assert read_origin("other/1.png").origin == Origin(model.identity, "flip size=16x48", content_id("Imgs/1.png"))


def test_the_same_command_works_again_with_more_photos_and_from_a_moved_model(predict, project, exports):
    assert predict("Imgs", "--cutout") == 0
    before = files(project / "out")
    Image.fromarray(PHOTO).save("Imgs/new.png")
    assert predict("Imgs", "--cutout", f"--model={shutil.copytree(exports[0], project / 'moved')}") == 0
    assert before.items() < files(project / "out").items()


def nested():
    shutil.copytree("Imgs", "more/cats")


def retouch(keep_text):
    with Image.open("out/1.png") as mask:
        text = PngImagePlugin.PngInfo()
        for key, value in mask.text.items() if keep_text else ():
            text.add_text(key, value)
        mask.putpixel((5, 5), 255 - mask.getpixel((5, 5)))
        mask.save("out/1.png", pnginfo=text)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda exports: ["Imgs", f"--model={exports[1]}"], "another model or setting"),
        (lambda exports: ["Imgs/2.png", f"--model={exports[1]}"], "another model or setting"),
        (lambda exports: nested() or ["more", f"--model={exports[1]}"], "another model or setting"),
        (lambda exports: ["Imgs", "--flip"], "another model or setting"),
        (lambda exports: ["Imgs", "--size=48"], "another model or setting"),
        (lambda exports: Image.fromarray(PHOTO).save("Imgs/1.png") or ["Imgs"], "another input"),
        (lambda exports: retouch(keep_text=True) or ["Imgs"], "edited"),
        (lambda exports: retouch(keep_text=False) or ["Imgs"], "not written by"),
    ],
    ids=["model", "model beside", "model below", "flip", "size", "photo", "retouched", "resaved"],
)
def test_nothing_is_replaced_or_mixed_unasked(predict, project, exports, change, reason, capsys):
    assert predict("Imgs/0.png", "Imgs/1.png") == 0
    arguments = change(exports)
    before = files(project / "out")
    assert predict(*arguments) == 1 and files(project / "out") == before
    message = capsys.readouterr().err
    assert reason in message and "--overwrite" in message
    assert predict(*arguments, "--overwrite") == predict(*arguments, "--out=fresh") == 0
    for path, content in files(project / "fresh").items():
        assert (project / "out" / path.relative_to(project / "fresh")).read_bytes() == content


def test_masks_that_name_no_model_are_replaced_only_by_their_like(predict, project, exports):
    assert predict("Imgs/2.png") == 0
    text = PngImagePlugin.PngInfo()
    text.add_text("Software", "cod-jax")
    Image.fromarray(pixels("out/2.png")).save("out/2.png", pnginfo=text)
    before = files(project / "out")
    assert predict("Imgs", f"--model={exports[1]}") == 1 and files(project / "out") == before
    assert predict("Imgs") == 0 and len(files(project / "out")) == 3


def test_a_url_is_refused_before_the_model_is_read(predict, project, model, capsys):
    before = sorted(project.rglob("*"))
    assert predict("Imgs", "--model=./nothing", "--out=gs://bucket/masks") == 1
    assert "--out is a URL" in capsys.readouterr().err
    with pytest.raises(cod_jax.UserError, match="is a URL"):
        prediction.predict(model, "Imgs", out="s3://bucket/masks")
    assert sorted(project.rglob("*")) == before

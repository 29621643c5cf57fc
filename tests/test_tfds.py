"""`cod prepare`, and reading its datasets and other people's."""

import io
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tensorflow_datasets as tfds
from PIL import ExifTags, Image

from cod_jax.cli import main
from input_pipeline import tfds_writing
from input_pipeline.datasets import find_datasets, open_datasets
from input_pipeline.errors import UserError
from input_pipeline.parallel import thread_map

PHOTOS = np.random.default_rng(0).integers(0, 256, (7, 20, 30, 3), np.uint8)
TRIMAPS = 1 + PHOTOS[..., :1] % 3


@pytest.fixture(autouse=True)
def offline(tmp_path, monkeypatch):
    """Every route from TFDS to Google Cloud Storage builds its path with `gcs_path`."""
    monkeypatch.setattr(tfds.core.utils.gcs_utils, "gcs_path", lambda *_: pytest.fail("TFDS looked in the cloud"))
    monkeypatch.setenv("COD_JAX_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path / "out"))
    monkeypatch.chdir(tmp_path)


def make(root, images="Imgs", names=("a.jpg", "b.webp", "c.tif", "é d.png", "sub/a.jpg", "turned.jpg", "z.bmp")):
    for name, pixels in zip(names, PHOTOS, strict=False):
        image, mask = root / images / name, (root / "GT" / name).with_suffix(".png")
        exif = Image.Exif()
        exif[ExifTags.Base.Orientation] = 6 if name == "turned.jpg" else 1
        for path in (image, mask):
            path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).convert("CMYK" if name == "c.tif" else "RGB").save(image, exif=exif)
        Image.fromarray(pixels[..., 0] // 128).save(mask, exif=exif)
    return root


def assert_twins(folder, twin):
    assert (list(twin.keys), twin.fingerprint()) == (list(folder.keys), folder.fingerprint())
    for index, example in enumerate(thread_map(twin.load, range(len(twin)))):
        for array, expected in zip(example, folder.load(index), strict=True):
            np.testing.assert_array_equal(array, expected, strict=True)


def test_a_folder_and_its_twin_are_identical(tmp_path, monkeypatch):
    monkeypatch.setattr(tfds_writing, "SHARD_SIZE", 3)
    (folder,) = open_datasets(str(make(tmp_path / "My Frogs")), "train")
    assert main(["prepare", "My Frogs", "--out=out"]) == 0
    assert len(list(tmp_path.glob("out/my_frogs/1.0.0/my_frogs-train.array_record-*-of-00003"))) == 3
    shutil.copytree("out", "moved,here")
    for name in ("my_frogs", "my_frogs:1.0.0", "my_frogs::data_dir=moved,here", "moved,here", "out/my_frogs/1.0.0"):
        (twin,) = open_datasets(f"tfds:{name}", "test")
        assert_twins(folder, twin)
        assert_twins(folder, *open_datasets(twin.spec, "val"))

    (part,) = open_datasets("tfds:my_frogs::split=train[2:5]", "train")
    assert part.keys == folder.keys[2:5] and part.fingerprint() != folder.fingerprint()
    np.testing.assert_array_equal(part.load(2)[0], folder.load(4)[0])

    source = tfds.builder_from_directory(twin.paths[0]).as_data_source("train")
    assert [example["key"].decode() for example in source] == folder.keys
    assert source[1]["image"].shape == (20, 30, 3) and source[1]["mask"].shape == (20, 30, 1)


def test_parts_become_splits(tmp_path):
    make(make(tmp_path / "CAMO", "Images/Train", ["a.jpg", "b.jpg"]), "Images/Test", ["c.jpg"])
    assert main(["prepare", "CAMO", "--out=out"]) == 0
    for role in ("train", "test"):
        assert_twins(*open_datasets("CAMO", role), *open_datasets("tfds:camo", role))
    assert main(["check", "tfds:camo"]) == 0


def test_changed_data_is_a_new_version(tmp_path):
    make(tmp_path / "set")
    for _ in range(2):
        assert main(["prepare", "set", "--out=out", "--name=frogs"]) == 0
    make(tmp_path / "set", names=["new.jpg"])
    assert main(["prepare", "set", "--out=out", "--name=frogs"]) == 0
    assert sorted(path.name for path in tmp_path.glob("out/frogs/*")) == ["1.0.0", "2.0.0"]
    assert [len(d) for d in open_datasets("tfds:frogs,tfds:frogs:1.0.0", "train")] == [8, 7]


def test_failures_leave_nothing_behind(tmp_path, capsys):
    make(tmp_path / "set")
    assert main(["prepare", "set", "--out=set/Imgs"]) == 1
    assert "another --out" in capsys.readouterr().err
    (tmp_path / "set/Imgs/z.bmp").write_text("not an image")
    assert main(["prepare", "set", "--out=out"]) == 1
    assert "z.bmp" in capsys.readouterr().err
    assert not list(tmp_path.glob("out/set/*"))


def test_preparing_keeps_what_the_masks_mean(tmp_path):
    make(tmp_path / "set", names=["a.jpg"])
    mask = np.full((20, 30), 255, np.uint8)
    mask[5:9, 5:9] = 0
    Image.fromarray(mask).save(tmp_path / "set/GT/a.png")
    assert main(["prepare", "set", "--out=out"]) == 1
    for value in (0, 255):
        assert main(["prepare", f"set::foreground={value}", "--out=out"]) == 0
        np.testing.assert_array_equal(open_datasets("tfds:set", "test")[0].load(0)[1], mask == value)


def test_a_version_that_holds_other_arrays_is_succeeded(tmp_path, monkeypatch):
    make(tmp_path / "set", names=["a.jpg"])
    with monkeypatch.context() as patch:
        patch.setattr(tfds_writing, "_png", lambda array, png=tfds_writing._png: png(array * 0))
        main(["prepare", "set", "--out=out"])
    assert main(["prepare", "set", "--out=out"]) == 0
    assert_twins(*open_datasets("set,tfds:set:2.0.0", "test"))


def test_format_1_opens(tmp_path):
    shutil.unpack_archive(Path(__file__).parent / "formats/prepared-v1.zip", tmp_path / "out")
    (train,), (test,) = (open_datasets("tfds:frogs", role) for role in ("train", "test"))
    assert (train.keys, test.keys) == (["0", "1"], ["0"])
    assert train.fingerprint() == "23de064f692a6441ffbbce69eff7b3c4b014e4a609ecfe06813567dda0c9b0e9"
    np.testing.assert_equal(train.load(1), (np.full((6, 8, 3), 45), np.arange(48).reshape(6, 8) > 4))


def test_refusals_before_any_work(tmp_path, monkeypatch, capsys):
    make(tmp_path / "set", names=["a.jpg"])
    (tmp_path / "out/set/1.0.0").mkdir(parents=True)
    (tmp_path / "out/set/1.0.0/dataset_info.json").write_text("{}")
    for out, message in (("out", "not written by cod-jax"), ("file:///nowhere", "URL")):
        assert main(["prepare", "set", f"--out={out}"]) == 1
        assert message in capsys.readouterr().err
    assert main(["prepare", "set", "--out=out", "--overwrite"]) == 0
    assert (tmp_path / "out/set/1.0.0/dataset_info.json").read_text() == "{}"
    monkeypatch.setitem(sys.modules, "array_record", None)
    for command in (["prepare", "set", "--out=new"], ["check", "tfds:set"]):
        assert main(command) == 1
        assert "array-record" in capsys.readouterr().err


def test_damage_is_named(tmp_path):
    make(tmp_path / "set")
    main(["prepare", "set", "--out=out"])
    (shard,) = tmp_path.glob("out/set/1.0.0/*array_record*")
    data = shard.read_bytes()
    for damaged in (data[:200] + bytes(50) + data[250:], data[:1000]):
        shard.write_bytes(damaged)
        with pytest.raises(UserError, match="out/set"):
            open_datasets("tfds:set", "train")[0].load(0)
    shard.unlink()
    with pytest.raises(UserError, match="is missing"):
        open_datasets("tfds:set", "train")


@pytest.fixture
def pets(tmp_path):
    """Someone else's dataset: TFRecord, a config, nested features, and labels 1 to 3."""
    import tensorflow as tf

    def png(array):
        Image.fromarray(array.squeeze()).save(buffer := io.BytesIO(), "PNG")
        return buffer.getvalue()

    folder = tmp_path / "out/pets/small/3.1.0"
    folder.mkdir(parents=True)
    truth = {
        "trimap": tfds.features.Image(shape=(None, None, 1)),
        "bits": tfds.features.Tensor(shape=(20, 30), dtype=np.bool_),
    }
    features = tfds.features.FeaturesDict({"photo/rgb": tfds.features.Image(), "truth": truth, "age": np.int64})
    splits = {"train": range(5), "test": range(5, 7)}
    for split, indices in splits.items():
        with tf.io.TFRecordWriter(str(folder / f"pets-{split}.tfrecord-00000-of-00001")) as writer:
            for i in indices:
                truth = {"trimap": png(TRIMAPS[i]), "bits": TRIMAPS[i, ..., 0] == 1}
                writer.write(features.serialize_example({"photo/rgb": png(PHOTOS[i]), "truth": truth, "age": i}))
    infos = [tfds.core.SplitInfo(name=name, shard_lengths=[len(part)], num_bytes=0) for name, part in splits.items()]
    tfds.folder_dataset.write_metadata(data_dir=folder, features=features, split_infos=infos, check_data=False)
    return "tfds:pets/small::image=photo/rgb"


def test_any_segmentation_dataset_is_converted_once(pets, tmp_path):
    (dataset,) = open_datasets(f"{pets}::mask=truth/trimap::foreground=1+3", "test")
    (unexplained,) = find_datasets(f"{pets}::mask=truth/trimap", "test")
    assert dataset.format_1_fingerprint() == unexplained.fingerprint() != dataset.fingerprint()
    image, mask = dataset.load(1)
    np.testing.assert_array_equal(image, PHOTOS[6])
    np.testing.assert_array_equal(mask, TRIMAPS[6, ..., 0] != 2)
    (copy,) = tmp_path.glob("cache/tfds/*/*.array_record")
    written = copy.stat().st_mtime_ns

    (other,) = open_datasets(f"{pets}::mask=truth/bits::split=test", "train")
    np.testing.assert_array_equal(other.load(0)[1], TRIMAPS[5, ..., 0] == 1)
    assert copy.stat().st_mtime_ns == written
    assert open_datasets(dataset.spec, "train")[0].fingerprint() == dataset.fingerprint() != other.fingerprint()


@pytest.mark.parametrize(
    "spec, message",
    [
        ("tfds:absent", "nothing is downloaded"),
        ("tfds:pets", "::image=KEY, with one of: .*photo/rgb"),
        ("{pets}::mask=age", "no mask called age"),
        ("{pets}::mask=truth/bits::split=dev", "no split dev"),
        ("{pets}::mask=truth/bits::foreground=cat", "foreground=1"),
        ("{pets}::colour=red", "Options are"),
    ],
)
def test_mistakes_are_explained(pets, spec, message):
    with pytest.raises(UserError, match=message):
        open_datasets(spec.format(pets=pets), "train")


def test_conversion_is_quiet(pets):
    command = [sys.executable, "-m", "cod_jax", "prepare", f"{pets}::mask=truth/bits", "--out=again"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert all(line.startswith(("Converting", "In the masks")) for line in result.stderr.splitlines()), result.stderr

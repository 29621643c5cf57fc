"""`cod predict --table`: what the table says, how a job resumes, and the way back into training."""

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import cod_jax
from cod_jax.cli import main
from cod_jax.inference import journal, prediction, scenes
from cod_jax.inference.outputs import make_plan
from input_pipeline.datasets import open_datasets
from tests.clips import write_clip
from tests.surveys import BIG, SMALL, rows, save, spotted, write_bright_finder

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:pycocotools")

CARD = Path("card")


@pytest.fixture(scope="module")
def export(tmp_path_factory):
    return write_bright_finder(tmp_path_factory.mktemp("finder"))


@pytest.fixture(scope="module")
def model(export):
    return cod_jax.load(export)


@pytest.fixture(autouse=True)
def card(tmp_path, monkeypatch):
    """A photo with two objects and a time, an empty one, and a clip of six frames whose last four have an object."""
    monkeypatch.chdir(tmp_path)
    exif = Image.Exif()
    exif[306], exif.get_ifd(0x8769)[36867] = "2025:01:01 00:00:00", "2024:05:01 06:30:00"
    save(CARD / "a.png", BIG, SMALL, exif=exif)
    save(CARD / "sub/empty.png")
    write_clip(CARD / "clip.mp4", [spotted()] * 2 + [spotted(BIG)] * 4)


@pytest.fixture
def predict(model, monkeypatch):
    """Runs a job on the card, and returns the photos and frames that the network saw."""
    work, seen = scenes.work, []

    def noting(job, scene, search):
        if isinstance(scene, scenes.Scene):
            seen.append(scene.frame.index if scene.frame else scene.task.input.name)
        return work(job, scene, search)

    def run(*inputs, model=model, **options):
        seen.clear()
        cod_jax.predict(model, *(inputs or [CARD]), **{"table": "finds.csv"} | options)
        return set(seen)

    monkeypatch.setattr(scenes, "work", noting)
    return run


EVERYTHING = {"a.png", "sub/empty.png", *range(6)}


def box_of(row):
    return tuple(int(row[name]) for name in ("x", "y", "width", "height"))


def names(folder):
    return sorted(path.relative_to(folder).as_posix() for path in Path(folder).rglob("[!.]*.*") if path.is_file())


def test_one_command_gives_the_table_the_gallery_and_pictures(export, model, capsys):
    options = ["--table=finds.csv", "--gallery=finds.html", "--every=0.2", "--crop", "--overlay", f"--model={export}"]
    assert main(["predict", "card", *options]) == 0
    assert "Found 4 objects in 2 photos and 3 frames" in capsys.readouterr().err
    assert (
        Path("finds.csv").read_text().startswith("file,frame,time,presence,object,confidence,x,y,width,height,area\n")
    )
    assert [(row["file"], row["frame"], row["time"], row["object"]) for row in rows()] == [
        ("a.png", "", "2024-05-01 06:30:00", "1"),
        ("a.png", "", "2024-05-01 06:30:00", "2"),
        ("clip.mp4", "0", "0.0", ""),
        ("clip.mp4", "2", "0.2", "1"),
        ("clip.mp4", "4", "0.4", "1"),
        ("sub/empty.png", "", "", ""),
    ]
    found = model.detect("card/a.png")
    for row, one, box in zip(rows(), found.objects, (BIG, SMALL), strict=False):
        assert box_of(row) == box and int(row["area"]) == one.area
        assert [float(row["presence"]), float(row["confidence"])] == pytest.approx(
            [found.presence, one.confidence], 1e-3
        )
        assert Image.open(f"finds-crop/a-{row['object']}.png").size == box[2:]
    assert float(rows()[-1]["presence"]) < 0.5 < found.presence
    assert names("finds-crop") == ["a-1.png", "a-2.png", "clip.mp4/000002-1.png", "clip.mp4/000004-1.png"]
    assert names("finds-overlay") == ["a.jpg", "clip.webm", "sub/empty.jpg"]
    assert "a.png" in Path("finds.html").read_text() and not Path("finds").exists()


def test_a_higher_threshold_drops_doubtful_objects_and_their_crops(predict, model):
    predict("card/a.png", crop=True, binary=True)
    between = sum(float(row["confidence"]) for row in rows()) / 2
    marked = np.count_nonzero(Image.open("finds-binary/a.png"))
    assert predict("card/a.png", crop=True, binary=True, threshold=between) == {"a.png"}
    assert [box_of(row) for row in rows()] == [BIG] and names("finds-crop") == ["a-1.png"]
    assert np.count_nonzero(Image.open("finds-binary/a.png")) < marked
    assert len(model.detect("card/a.png", threshold=between).objects) == 1


def test_pictures_that_another_job_cut_at_its_threshold_are_made_again(predict):
    predict("card/a.png", table=None, out="masks", binary=True)
    before = Path("masks-binary/a.png").read_bytes()
    predict("card/a.png", out="masks", binary=True, threshold=0.99)
    assert Path("masks-binary/a.png").read_bytes() != before
    predict("card/a.png", table=None, out="masks", binary=True)
    assert Path("masks-binary/a.png").read_bytes() == before


def test_earlier_outputs_below_the_folder_are_not_counted(predict):
    predict("card/a.png", "card/clip.mp4", "card/sub", table="card/old.json", crop=True, overlay=True)
    save(CARD / "old-crop/mine.png", BIG)
    assert predict() == EVERYTHING | {"old-crop/mine.png"}
    assert {row["file"] for row in rows()} == {"a.png", "clip.mp4", "sub/empty.png", "old-crop/mine.png"}
    assert predict("card/old-overlay", table="overlays.csv") == {"a.jpg", "empty.jpg", *range(6)}


def test_a_model_with_no_calibration_gives_a_table(predict, tmp_path):
    plain = cod_jax.load(write_bright_finder(tmp_path, calibration=None))
    predict("card/a.png", model=plain, threshold=0.6, gallery="finds.html")
    assert [(row["presence"], row["confidence"], row["object"]) for row in rows()] == [("", "", "1"), ("", "", "2")]


@pytest.mark.filterwarnings("ignore:::PIL.TiffImagePlugin")
def test_a_damaged_exif_tag_costs_neither_the_photo_nor_its_time(predict):
    exif = Image.Exif()
    exif[274], exif[306] = 1, "2025:01:01 00:00:00"
    save(CARD / "b.jpg", BIG, exif=exif.tobytes().replace(b"\x01\x12\0\x03", b"\x01\x12\0\x05"))
    save(CARD / "c.jpg", BIG, exif=exif.tobytes().replace(b"\x01\x12\0\x03\0\0", b"\x01\x12\0\x03\0\x01"))
    predict("card/b.jpg", "card/c.jpg")
    assert [box_of(row) for row in rows()] == [BIG] * 2 and rows()[0]["time"] == "2025-01-01 00:00:00"


def test_a_clip_beside_its_photo_keeps_its_name_and_is_no_photo(predict, model):
    clip = shutil.copy(CARD / "clip.mp4", CARD / "a.MOV")
    predict("card/a.png", clip, out="masks", every=5)
    assert names("masks") == ["a.MOV/000000.png", "a.png"]
    with pytest.raises(cod_jax.UserError, match="it is a clip"):
        model.detect(clip)


def test_names_stay_text(predict):
    given = [
        "=1+1.png",
        "-2.png",
        "@x.png",
        "007",
        "1.e5",
        '0042;=a,"b"\n.png',
        "größe.png",
        os.fsdecode(b"caf\xe9.png"),
    ]
    for name in given:
        save(Path("odd", name), BIG, format="PNG")
    predict(*(Path("odd", name) for name in given))
    expected = {"./=1+1.png", "./-2.png", "./@x.png", "./007", "./1.e5", given[5], "größe.png", "caf%E9.png"}
    assert {row["file"] for row in rows()} == expected and Path("finds.csv").read_bytes().startswith(b"\xef\xbb\xbf")
    predict(shutil.copy(CARD / "clip.mp4", "1.m4v"), table="clip.csv")
    assert rows("clip.csv")[0]["file"] == "1.m4v"
    predict("odd", table="finds.json")
    assert len(open_datasets("finds.json", "train")[0]) == 6


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"table": None}, "nothing to write"),
        ({"table": "finds.xlsx"}, r"\.csv or \.json"),
        ({"gallery": "card/a.png", "overwrite": True}, r"\.html"),
        ({"threshold": 50}, "between 0 and 1"),
        ({"every": 0}, "above 0"),
        ({"table": "card/finds.csv", "crop": True}, "among the photos"),
        ({"table": "card/a.png/finds.csv"}, "Cannot write in"),
    ],
)
def test_mistakes_are_refused(predict, options, message):
    with pytest.raises(cod_jax.UserError, match=message):
        predict(**options)


def test_damaged_files_are_named_each_time_and_the_rest_is_listed(predict):
    whole = write_clip(CARD / "short.avi", [spotted(BIG, shade=n) for n in range(40)], "mjpeg").read_bytes()
    (CARD / "short.avi").write_bytes(whole[: len(whole) * 3 // 4])
    (CARD / "broken.jpg").write_text("no photo")
    tables = []
    for _ in range(2):
        with pytest.raises(cod_jax.UserError, match=r"(?s)broken\.jpg.*short\.avi"):
            predict(overlay=True)
        tables.append(rows())
    assert tables[0] == tables[1] and 10 < sum(row["file"] == "short.avi" for row in rows()) < 40
    assert "short.webm" in names("finds-overlay")


def test_only_new_or_changed_files_are_done(predict):
    options = {"out": "masks", "crop": True, "gallery": "finds.html"}
    assert predict(**options) == EVERYTHING and predict(**options) == set()
    before = (CARD / "a.png").stat()
    save(CARD / "a.png", SMALL)
    os.utime(CARD / "a.png", ns=(before.st_atime_ns, before.st_mtime_ns))
    save(CARD / "new.png", BIG)
    (CARD / "sub/empty.png").unlink()
    assert predict(**options) == {"a.png", "new.png"}
    predict(table="fresh.csv", out="fresh", crop=True)
    assert rows() == rows("fresh.csv") and names("masks-crop") == names("fresh-crop")
    assert Path("masks/a.png").read_bytes() == Path("fresh/a.png").read_bytes()
    assert predict(every=0.3, **options) == {0, 3}
    assert predict(every=1, **options) == {0} and predict(every=1.0, **options) == set()


def test_a_copied_project_and_another_format_need_no_work(predict, tmp_path, monkeypatch):
    predict(out="masks", overlay=True)
    monkeypatch.chdir(shutil.copytree(tmp_path, tmp_path.with_name(f"{tmp_path.name}-copy")))
    assert predict(out="masks", overlay=True) == set()
    (CARD / "clip.mp4").unlink()
    assert predict(table="finds.json") == set()
    assert predict(gallery="finds.html") == {"a.png", "sub/empty.png"}


def test_masks_alone_resume_too(predict):
    options = {"table": None, "out": "masks", "overlay": True}
    assert predict(**options) == EVERYTHING and predict(**options) == set()
    Path("masks/a.png").unlink()
    Path("masks/clip.mp4/000004.png").unlink()
    assert predict(table=None, out="masks") == {"a.png", 4, 5}


def test_pictures_that_a_power_cut_left_empty_are_made_again(predict):
    predict(out="masks")
    for name in ("masks/a.png", "masks/clip.mp4/000005.png"):
        Path(name).write_bytes(b"")
    assert predict(out="masks") == {"a.png", 5} and Image.open("masks/clip.mp4/000005.png").size == (64, 32)


KILLED = """
import os, signal, sys
from cod_jax.cli import main
from cod_jax.inference import journal, resuming
journal._COMMIT_SECONDS, record = 0, resuming.Job.record
def dying(job, task, finding, pictures):
    record(job, task, finding, pictures)
    if finding and finding.frame == 2:
        os.kill(os.getpid(), signal.SIGKILL)
resuming.Job.record = dying
main(sys.argv[1:])
"""


def test_a_killed_job_goes_on_within_its_clip(predict, export):
    command = [sys.executable, "-c", KILLED, "predict", "card", f"--model={export}", "--table=finds.csv", "--out=masks"]
    assert subprocess.run(command).returncode == -signal.SIGKILL and not Path("finds.csv").exists()
    assert predict(out="masks") == {3, 4, 5, "sub/empty.png"}
    predict(table="fresh.csv", out="fresh")
    assert rows() == rows("fresh.csv") and names("masks") == names("fresh")


def correct():
    Path("finds.csv").write_text(Path("finds.csv").read_text().replace("a.png", "moth.png"))


def another_card():
    shutil.rmtree(CARD)
    save(CARD / "a.png", SMALL)


@pytest.mark.parametrize(
    ("change", "options", "reason"),
    [
        (correct, {}, "edited"),
        (lambda: Path(".finds.csv.cod-receipt").unlink(), {}, "not written by"),
        (another_card, {}, "another input"),
        (lambda: ["card/a.png"], {}, "another input"),
        (lambda: None, {"flip": True}, "another model or setting"),
    ],
    ids=["corrected", "foreign", "another card", "a part", "setting"],
)
def test_a_table_is_not_lost_unasked(predict, change, options, reason):
    predict()
    inputs = change() or ()
    before = Path("finds.csv").read_bytes()
    with pytest.raises(cod_jax.UserError, match=reason):
        predict(*inputs, **options)
    assert Path("finds.csv").read_bytes() == before
    predict(*inputs, overwrite=True, **options)
    predict(*inputs, table="fresh.csv", **options)
    assert rows() == rows("fresh.csv")


def test_another_cards_masks_stay_when_their_table_was_moved_away(predict):
    predict(out="masks")
    Path("finds.csv").rename("first.csv")
    another_card()
    with pytest.raises(cod_jax.UserError, match="another input"):
        predict(out="masks")


def test_the_frames_of_a_table_that_was_moved_away_stay(predict):
    still = Path("finds-frames/clip.mp4-000000.jpg")
    predict(table="finds.json")
    write_clip(CARD / "clip.mp4", [spotted(SMALL)])
    assert predict(table="finds.json") == {0}
    before = still.read_bytes()
    Path("finds.json").rename("corrected.json")
    predict(table="finds.json", flip=True)
    Path("finds.json").unlink()
    write_clip(CARD / "clip.mp4", [spotted(BIG)])
    with pytest.raises(cod_jax.UserError, match=r"another input.*--table"):
        predict(table="finds.json")
    assert still.read_bytes() == before


def test_another_model_does_the_work_again(predict, tmp_path):
    predict()
    before = rows()
    assert predict(model=cod_jax.load(write_bright_finder(tmp_path, gain=10)), overwrite=True) == EVERYTHING
    assert rows()[0]["confidence"] < before[0]["confidence"]


def test_a_table_that_is_corrected_while_the_job_runs_is_kept_and_so_is_the_work(predict, monkeypatch):
    predict()
    save(CARD / "new.png", BIG)
    with monkeypatch.context() as patch, pytest.raises(cod_jax.UserError, match="edited"):
        write = prediction._write_listings
        patch.setattr(prediction, "_write_listings", lambda job: correct() or write(job))
        predict()
    Path("finds.csv").rename("corrected.csv")
    assert predict() == set() and "new.png" in {row["file"] for row in rows()}


def test_a_journal_in_use_or_damaged_is_named(predict):
    with journal.open_journal(make_plan([CARD], "finds", [])):
        with pytest.raises(cod_jax.UserError, match="Another cod predict"):
            predict()
        assert predict("card/a.png", table=None, out="finds") == {"a.png"}
    Path(".finds.cod-journal").write_bytes(b"x" * 4096)
    with pytest.raises(cod_jax.UserError, match="damaged"):
        predict()


def areas(spec):
    (dataset,) = open_datasets(str(spec), "train")
    pairs = {Path(key).name: dataset.load(index) for index, key in enumerate(dataset.keys)}
    for photo, mask in pairs.values():
        assert np.mean(mask != (photo[..., 0] > 127)) < 0.01
    return {name: bool(mask.any()) for name, (_, mask) in pairs.items()}


def add_turned_photo():
    exif = Image.Exif()
    exif[0x0112] = 6
    save(CARD / "tür 1.jpg", BIG, exif=exif)
    return {"a": True, "empty": False, "tür 1": True, "clip.mp4-000000": False, "clip.mp4-000003": True}


@pytest.mark.parametrize("table", ["finds.json", "card/finds.json", "far/away/finds.json"])
def test_a_coco_table_is_a_dataset(predict, table):
    expected = add_turned_photo()
    predict(table=table, every=0.3)
    assert areas(table) == areas(f"card::{table}") == expected
    content = Path(table).read_bytes()
    assert predict(table=table, every=0.3) == set() and Path(table).read_bytes() == content
    with pytest.raises(cod_jax.UserError, match="objects that cod-jax predicted"):
        open_datasets(str(Path(table).parent), "train")
    Path(table).write_bytes(content.replace(b'"area": 1', b'"area": 2'))
    assert areas(Path(table).parent) == expected


def test_a_corrected_table_finds_photos_that_all_lie_in_subfolders(predict):
    save(Path("round/DCIM/100CAM/a.png"), BIG)
    predict("round", table=(table := Path("round/labels.json")))
    table.write_text(json.dumps(json.loads(table.read_text()) | {"info": {}}))
    assert areas(table) == {"a": True}


def test_what_labelling_tools_export_is_a_dataset(predict):
    expected = add_turned_photo()
    predict(table="card/finds.json", every=0.3)
    content = json.loads(Path("card/finds.json").read_text()) | {"info": {"contributor": ""}}

    cvat = Path("cvat/annotations/instances_default.json")
    shutil.copytree(CARD, "cvat/images/default", ignore=shutil.ignore_patterns(".*", "*.json", "*.mp4"))
    cvat.parent.mkdir()
    cvat.write_text(json.dumps(content))
    assert areas("cvat") == areas(cvat) == areas(f"card::{cvat}") == expected

    content["info"]["contributor"] = "Label Studio"
    boxes = [one | {"segmentation": []} for one in content["annotations"]]
    for image in content["images"]:
        image["file_name"] = "images/0123abcd__" + Path(image["file_name"]).name.replace("ür ", "%C3%BCr%20")
        if image["height"] > image["width"]:
            image.update(width=64, height=32)
            (turned,) = (one for one in content["annotations"] if one["image_id"] == image["id"])
            turned["segmentation"] = [(np.reshape(turned["segmentation"], (-1, 2)) * (2, 0.5)).ravel().tolist()]
    Path("result.json").write_text(json.dumps(content | {"annotations": content["annotations"] + boxes}))
    assert areas("card::result.json") == expected
    Path("result.json").write_text(json.dumps(content | {"annotations": content["annotations"][1:] + boxes}))
    with pytest.raises(cod_jax.UserError, match="in a has a box but no outline"):
        areas("card::result.json")

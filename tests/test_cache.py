"""The cache: what it shares, its limit, damage, other processes, and `cod cache`."""

import errno
import json
import logging
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from cod_jax.cli import main
from cod_jax.compiled_programs import ProgramStore
from cod_jax.training.splits import TrainingData
from input_pipeline import entries, tf_data
from input_pipeline.batches import Batches
from input_pipeline.cache import Lease, cache_usage, clear_cache, size_limit
from input_pipeline.entries import Shelf
from input_pipeline.errors import UserError
from input_pipeline.preprocessing import Preprocessing
from input_pipeline.storage import cache_key
from input_pipeline.synthetic import scene
from tests.datasets import write_dataset
from tests.examples import splits, untracked

RECORD = np.dtype([("values", np.uint8, 9996)])  # With its checksum, 10 KB.


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("COD_JAX_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def numbers(lease, made, on_item=lambda item: None):
    def make(items):
        for item in items:
            on_item(item)
            made.append(item)
            yield item, np.array((item,), RECORD)

    return Shelf(lease, "features", RECORD, cache_key, make)


def run(*items):
    """Uses these entries from start to end, and returns those that had to be made."""
    lease, made = Lease(), []
    shelf = numbers(lease, made)
    shelf.fill(items, untracked, "")
    assert [shelf.read(item)["values"][-1] for item in items] == list(items)
    lease.close()
    return made


def stored(cache, kind):
    """Each entry, and a number that changes when it is written anew."""
    return {path: path.stat().st_ino for path in cache.glob(f"entries/*.{kind}")}


def test_overlapping_and_renamed_datasets_share_entries(tmp_path, cache):
    splits(write_dataset(tmp_path / "a", [scene(0, index) for index in (0, 1, 2)]))
    before = stored(cache, "images")
    splits(write_dataset(tmp_path / "b", [scene(0, index) for index in (2, 3, 0, 0)]), "0.3", size=(32, 32))
    after = stored(cache, "images")
    assert len(before) == 3 and len(after) == 4 and before.items() <= after.items()


def test_left_out_photos_and_unusable_crops_are_not_resized(tmp_path, cache):
    image, mask = scene(0, 0)
    write_dataset(tmp_path / "data", [(image, mask | True), (scene(0, 1)[0], mask & False)])
    assert len(splits(tmp_path / "data", keep_empty=False).train) == len(stored(cache, "images")) == 1
    write_dataset(tmp_path / "full", [(image, mask | True)])
    assert len(splits(tmp_path / "full", negatives=1.0).train) == len(stored(cache, "images")) == 1


def test_a_changed_photo_or_mask_is_noticed(tmp_path):
    folder = write_dataset(tmp_path / "data", [scene(0, 0)])
    assert all(array.any() for array in splits(folder).train[0].read())
    Image.new("RGB", (128, 128)).save(folder / "Imgs" / "0.png")
    assert [array.any() for array in splits(folder).train[0].read()] == [False, True]
    Image.new("L", (128, 128)).save(folder / "GT" / "0.png")
    assert not splits(folder).train[0].read()[1].any()


DAMAGE = {
    "zeroed": lambda data: data[:16] + bytes(16) + data[32:],
    "zeroed at the end": lambda data: data[:-40] + bytes(len(data[-40:])),
    "all zeros": lambda data: bytes(len(data)),
    "cut": lambda data: data[: len(data) // 2],
    "empty": lambda data: b"",
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_damaged_entries_are_rebuilt(cache, damage):
    def batch():
        examples = splits("synthetic:4", "0.25", size=48, negatives=1.0).train
        return Batches(examples, len(examples), 2)[0]

    expected = batch()
    intact = {path: path.read_bytes() for path in cache.glob("entries/*")}
    for path, data in intact.items():
        path.write_bytes(DAMAGE[damage](data))
    np.testing.assert_equal(batch(), expected)
    assert sum(path.read_bytes() != data for path, data in intact.items()) <= 1  # The validation photo is not read.


def test_a_run_outlives_the_deletion_of_its_cache(cache):
    batches = Batches(splits("synthetic:2").train, 2, 2)
    expected = batches[0]
    shutil.rmtree(cache)
    np.testing.assert_equal(batches[0], expected)


def test_an_entry_is_not_rebuilt_from_a_photo_that_was_edited_meanwhile(tmp_path, cache):
    folder = write_dataset(tmp_path / "data", [scene(0, 0), scene(0, 1)])
    examples = splits(folder).train
    os.unlink(examples[1].store.images.path(examples[1]))
    Image.new("RGB", (128, 128)).save(folder / "Imgs" / "1.png")
    with pytest.raises(UserError, match=r"1\.png has changed since this run started"):
        list(tf_data.stream(Batches(examples, 1, 2), range(2)))
    assert len(stored(cache, "images")) == 1


def test_the_least_recently_used_are_evicted(monkeypatch, cache):
    monkeypatch.setenv("COD_JAX_CACHE_LIMIT", "30KB")
    for item in (1, 2, 3):
        run(item)
        for path in cache.glob("entries/*"):  # The file system's clock is coarse.
            os.utime(path, (path.stat().st_mtime - 10,) * 2)
    assert run(1) == [] and run(4) == [4]
    assert run(1, 3, 4) == [] and cache_usage()["bytes"] == 30_000


def test_a_run_may_exceed_the_limit_until_it_ends(monkeypatch, caplog):
    monkeypatch.setenv("COD_JAX_CACHE_LIMIT", "20KB")
    assert run(1, 2, 3, 4, 5) == [1, 2, 3, 4, 5]
    assert "exceed its limit of 20.0 KB" in caplog.text and cache_usage()["bytes"] == 20_000
    assert len(run(1, 2, 3, 4, 5)) == 3


def test_what_a_process_uses_is_kept_until_it_is_killed(monkeypatch, cache):
    run(1, 2)
    program = "import sys; from input_pipeline import cache; cache.hold_until_exit(sys.argv[1:]); print(); input()"
    command = [sys.executable, "-uc", program, cache / "entries" / f"{cache_key(1)}.features"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        assert clear_cache() == 10_000 and cache_usage()["in_use_bytes"] == 10_000
        monkeypatch.setenv("COD_JAX_CACHE_LIMIT", "0")
        assert run(3) == [3] and run(1) == [] and cache_usage()["bytes"] == 10_000
        process.kill()
    assert clear_cache() == 10_000 and not list(cache.glob("in-use/*.names"))


def test_entries_are_held_from_the_moment_they_are_written():
    def clearing(items, *_):
        for _ in items:
            pass
        cleared.append(clear_cache())
        return []

    cleared = []
    with TrainingData("synthetic:4", "") as data:
        assert len(data.splits(Preprocessing(32), True, 1.0, clearing).train) > 4
    assert cleared == [0, 0] and clear_cache() > 0


def test_an_interrupted_run_loses_only_what_it_was_making(cache):
    def interrupt(item):
        if item == 3:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        numbers(Lease(), [], interrupt).fill([1, 2, 3, 4], untracked, "")
    assert sorted(run(1, 2, 3, 4)) == [3, 4] and len(list(cache.glob("entries/*"))) == 4


def test_two_runs_divide_the_work():
    made, by_rival = [], []
    numbers(Lease(), made, lambda item: by_rival.extend(run(1, 2, 3, 4))).fill([1, 2, 3, 4], untracked, "")
    assert made == [1] and by_rival == [2, 3, 4, 1]  # The rival takes over a claim last, and does not wait.


def test_clearing_deletes_only_what_we_wrote(tmp_path, cache, capsys):
    key = cache_key()
    ours = [f"images/{key}.records", f"features/{key}.partial", f"compiled/jit_step-{key * 2}-cache"]
    ours += [f"entries/.{key}.tmp", f"tfds/{key}/records.array_record"]
    theirs = ["notes.txt", f"images/{key}.jpg", "images/a.records", "entries/a.images", "compiled/my-cache"]
    theirs += ["tfds/mnist/records.array_record", f"tfds/{cache_key(1)}/thesis.tex", "in-use/a.names"]
    for name in ours + theirs:
        (cache / name).parent.mkdir(parents=True, exist_ok=True)
        (cache / name).write_bytes(bytes(100))
    run(1)
    assert main(["cache", "--json"]) == 0
    shown = json.loads(capsys.readouterr().out)
    assert shown["bytes"] == 10_500 and shown["limit_bytes"] == 50 * 10**9 and shown["folder"] == str(cache)
    counts = {kind: totals["entries"] for kind, totals in shown["kinds"].items()}
    assert counts == {"compiled": 1, "features": 1, "leftovers": 3, "tfds": 1}
    assert main(["cache", "--clear"]) == 0 and "Cleared 10.5 KB" in capsys.readouterr().out
    assert [name for name in ours + theirs if (cache / name).exists()] == theirs


def test_showing_or_clearing_no_cache_makes_none(cache):
    assert main(["cache", "--clear"]) == 0 and not cache.exists()


@pytest.mark.parametrize(("text", "size"), [("1.5 gb", 1_500_000_000), ("200M", 200_000_000), ("0", 0)])
def test_the_limit_takes_a_unit(monkeypatch, text, size):
    monkeypatch.setenv("COD_JAX_CACHE_LIMIT", text)
    assert size_limit() == size


@pytest.mark.parametrize("text", ["20", "-1GB", "inf", "lots"])
def test_a_faulty_limit_is_refused(monkeypatch, text):
    monkeypatch.setenv("COD_JAX_CACHE_LIMIT", text)
    with pytest.raises(UserError, match=r"COD_JAX_CACHE_LIMIT .* such as 500MB"):
        splits("synthetic:1")


def test_a_url_is_refused_before_anything_is_written(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COD_JAX_CACHE", "gs://bucket/cache")
    with pytest.raises(UserError, match="COD_JAX_CACHE is a URL"):
        splits("synthetic:1")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("owner", "function", "code"), [(Path, "mkdir", errno.EROFS), (entries, "replacing", errno.ENOSPC)]
)
def test_a_read_only_or_full_cache_gives_one_line(monkeypatch, caplog, cache, owner, function, code):
    def refuse(*args, **options):  # File modes do not bind the superuser.
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(owner, function, refuse)
    line = f"Cannot write to the cache in {cache}: {os.strerror(code)}. Set COD_JAX_CACHE to another folder."
    with pytest.raises(UserError) as raised:
        splits("synthetic:1")
    assert str(raised.value) == line
    store = ProgramStore(cache)
    for key in ("a", "b"):
        store.put(key, b"program")
    assert [record.message for record in caplog.records if record.levelno == logging.WARNING] == [
        f"Compiled programs are not kept. {line}"
    ]


def test_a_run_too_large_for_the_disk_is_refused_and_evicts_nothing():
    run(1)
    with pytest.raises(UserError, match=r"No room for 2 features \(2,000.0 TB\).*COD_JAX_CACHE"):
        numbers(Lease(), []).fill([2, 3], untracked, "", extra_bytes=10**15)
    assert run(1) == []


def test_jax_keeps_programs_in_our_cache_and_a_damaged_one_is_rebuilt(cache, monkeypatch):
    program = """
import os, pathlib, jax
from cod_jax.compiled_programs import keep_compiled_programs
keep_compiled_programs()
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
hits = []
jax.monitoring.register_event_listener(lambda name: name.endswith("cache_hits") and hits.append(name))
for is_damaged in (False, False, True, False):
    if is_damaged:
        (path,) = pathlib.Path(os.environ["COD_JAX_CACHE"]).glob("entries/*.compiled")
        path.write_bytes(bytes(64) + path.read_bytes()[64:])
    jax.clear_caches()
    print(jax.jit(lambda x: x + 1)(1), len(hits))
"""
    monkeypatch.delenv("JAX_COMPILATION_CACHE_DIR")
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
    assert result.stdout.splitlines() == ["2 0", "2 1", "2 1", "2 2"] and "Warning" not in result.stderr

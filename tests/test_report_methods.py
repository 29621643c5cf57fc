"""Which inputs become one row, and what the rows say."""

import json
import shutil

import numpy as np
import pytest

from cod_jax.inference.export import write_export
from cod_jax.report import statistics
from cod_jax.report.inputs import read_trials
from cod_jax.report.methods import gather
from cod_jax.report.notes import Notes
from cod_jax.report.published import published_rows
from cod_jax.report.score_tables import main_table
from cod_jax.storage.replacing import Origin
from cod_jax.storage.saved_model import read_model
from tests.test_report_support import KEYS, bare_run, save_sheet, scored_maps
from tests.test_storage import stored_run


def read(*paths):
    notes = Notes()
    return *gather(read_trials(paths, notes), notes), " ".join(notes.texts)


def seeds(*paths):
    return {method.name: len(method.trials) for method in read(*paths)[0]}


def test_runs_pool_when_only_the_seed_differs(tmp_path):
    runs = [bare_run(tmp_path / f"net_seed{seed}", seed, shift=seed) for seed in (0, 1)]
    assert seeds(*runs, bare_run(tmp_path / "wide", 2, width=9), runs[0]) == {"net": 2, "wide": 1}
    (method,), (benchmark,), _ = read(*runs)
    values = [sheet.summary()["mae"] for sheet in method.sheets("CAMO")]
    assert statistics.estimates(benchmark, method)["mae"] == pytest.approx((np.mean(values), np.std(values, ddof=1)))


def test_a_run_from_before_a_field_existed_pools_with_its_default(tmp_path):
    later = [bare_run(tmp_path / f"{kind}1", 1, **{"optimizer.kind": kind}) for kind in ("muon", "adam")]
    assert seeds(bare_run(tmp_path / "adam0"), *later) == {"adam0": 2, "muon1": 1}


def test_a_sweeps_runs_of_different_lengths_stay_apart(tmp_path):
    (tmp_path / "sweep.json").write_text(json.dumps({"variants": ["full"], "seeds": [0, 1]}))
    for seed, epochs in enumerate((30, 3)):
        bare_run(tmp_path / "full" / f"seed{seed}", seed, epochs=epochs)
    assert seeds(tmp_path) == {"full (seed0)": 1, "full (seed1)": 1}


def test_the_pages_notes_hold_no_absolute_path(tmp_path):
    (tmp_path / "Client X" / "secret").mkdir(parents=True)
    (tmp_path / "Client X" / "secret" / "other.json").write_text("{}")
    shutil.rmtree(bare_run(tmp_path / "my runs" / "net") / "scores")
    notes = Notes()
    gather(read_trials([tmp_path], notes), notes)
    notes.add("No masks.", cause=FileNotFoundError(2, "No such file", "/data/secret/a.png"))
    notes.add("No model.", cause=RuntimeError("/data/secret/net"))
    skipped, unscored, *others = notes.shareable
    assert skipped.startswith("Skipped a file. …/other.json ")
    assert unscored.startswith("…/net has no scores") and "--model=…/net DATASET" in unscored
    assert others == ["No masks. No such file.", "No model. RuntimeError."]
    assert "/data/secret/net" in notes.texts[-1]


def test_a_repeated_seed_is_not_pooled(tmp_path):
    assert seeds(bare_run(tmp_path / "a"), bare_run(tmp_path / "b")) == {"a": 1, "b": 1}


def test_namesakes_stay_apart(tmp_path):
    runs = bare_run(tmp_path / "old" / "net"), bare_run(tmp_path / "new" / "net", seed=1, width=9)
    assert seeds(*runs) == {"net (old)": 1, "net (new)": 1}
    maps = scored_maps(tmp_path, "Ours", 0, "a"), scored_maps(tmp_path, "Ours", 1, "b", "NC4K")
    assert len(seeds(*maps)) == 2


def test_one_methods_maps_join_across_datasets(tmp_path):
    files = [scored_maps(tmp_path, "Ours", 0, dataset=dataset) for dataset in ("COD10K", "NC4K")]
    (method,), benchmarks, _ = read(*files)
    assert [benchmark.methods for benchmark in benchmarks] == [[method], [method]]


def test_a_sweep_pools_by_variant_and_names_what_is_missing(tmp_path):
    (tmp_path / "sweep.json").write_text(json.dumps({"variants": ["plain", "full"], "seeds": [0, 1]}))
    for variant, seed in (("plain", 0), ("full", 0), ("full", 1)):  # Their configs are equal too.
        bare_run(tmp_path / variant / f"seed{seed}", seed)
    assert list(seeds(tmp_path).items()) == [("plain", 1), ("full", 2)]
    assert "plain, seed 1, has not been run" in read(tmp_path)[2]


def test_a_moved_run_keeps_its_saved_scores(tmp_path):
    run = bare_run(tmp_path / "before")
    saved = save_sheet(tmp_path / "saved" / "NC4K.json", run, dataset="NC4K")
    moved = run.rename(tmp_path / "after")
    for inputs in ((saved.parent, moved), (moved / "scores", saved)):
        (method,), benchmarks, _ = read(*inputs)
        assert (method.name, method.trials[0].model, len(benchmarks)) == ("after", str(moved), 2)


def evaluated(file, model, content="photos", **options):
    saved = read_model(model)
    return save_sheet(file, model, origin=Origin(saved.identity, "", content), step=saved.training["step"], **options)


def test_a_new_run_at_an_old_path_gets_none_of_the_old_scores(tmp_path):
    path = stored_run(tmp_path / "net").path
    saved = evaluated(tmp_path / "saved" / "A.json", path, dataset="A")
    nameless = save_sheet(tmp_path / "format 1" / "B.json", path, dataset="B")
    moved = path.rename(tmp_path / "moved")
    evaluated(stored_run(path, seed=1).scores / "CAMO.json", path, "other photos", shift=1)
    methods, _, notes = read(path, saved, nameless)
    assert [(len(m.runs), len(m.trials[0].sheets), m.trials[0].is_gone) for m in methods] == [
        (1, 1, False),
        (0, 1, True),
        (0, 1, True),
    ]
    assert "no longer holds the model" in notes
    (method,), _, _ = read(saved, moved)
    assert (method.name, method.runs[0].seed) == ("moved", 0)


def test_a_copy_or_an_export_is_the_same_model(tmp_path):
    runs = [stored_run(tmp_path / f"net_seed{seed}", seed).path for seed in (0, 1)]
    for run in runs:
        evaluated(run / "scores" / "CAMO.json", run)
    write_export(read_model(runs[0]), tmp_path / "export")
    exported = evaluated(tmp_path / "A.json", tmp_path / "export", "other photos", dataset="A")
    (method,), _, _ = read(*runs, shutil.copytree(runs[0], tmp_path / "copy"), exported)
    assert [len(trial.sheets) for trial in method.trials] == [2, 1]
    evaluated(runs[0] / "scores" / "B.json", runs[1], dataset="B")
    assert "B.json is not of a model that net_seed0 holds" in read(runs[0])[2]


def test_a_dataset_is_known_by_its_content(tmp_path):
    def datasets(*sheets):
        files = [
            save_sheet(
                tmp_path / f"{n}{name}{content}.json", tmp_path, dataset=name, origin=Origin(str(n), "", content)
            )
            for n, (name, content) in enumerate(sheets)
        ]
        return {benchmark.name: len(benchmark.methods) for benchmark in read(*files)[1]}

    assert datasets(("test", "clear"), ("test", "foggy"), ("copy", "foggy")) == {"test": 1, "test (2)": 2}
    maps = scored_maps(tmp_path, "A", 1, "a"), scored_maps(tmp_path, "B", 2, "b", "Renamed")
    assert [(b.name, len(b.methods)) for b in read(*maps)[1]] == [("COD10K", 2)]


def test_two_results_of_one_model_stay_apart(tmp_path):
    run = bare_run(tmp_path / "runs" / "net")
    same = shutil.copy(run / "scores" / "CAMO.json", tmp_path / "copy.json")
    save_sheet(tmp_path / "flip" / "A.json", run, dataset="A")
    save_sheet(tmp_path / "flip" / "CAMO.json", run, shift=1)
    methods, _, _ = read(run, same, tmp_path / "flip")
    assert {method.name: len(method.trials[0].sheets) for method in methods} == {"net (runs)": 1, "net (flip)": 2}


def test_flipped_and_unflipped_scores_never_pool(tmp_path):
    runs = [bare_run(tmp_path / f"net_seed{seed}", seed) for seed in (0, 1, 2)]
    flipped = [save_sheet(tmp_path / f"{n}.json", runs[n], dataset="A", flip="true", step=n + 1) for n in (1, 2)]
    assert seeds(runs[0], *flipped) == {"net_seed0": 1, "net (flip)": 2}
    assert seeds(*runs, *flipped) == {"net": 3, "net (flip)": 2}
    save_sheet(runs[0] / "scores" / "A.json", runs[0], dataset="A", flip="true")
    assert seeds(runs[0]) == {"net_seed0": 1, "net_seed0 (flip)": 1}


def test_checkpoints_of_one_run_stay_apart(tmp_path):
    run = bare_run(tmp_path / "net")
    saved = {
        "A": {"checkpoint": "best", "step": "4"},
        "B": {"checkpoint": "best", "step": "8"},  # After more training.
        "C": {"checkpoint": "last", "step": "8", "flip": "true"},
        "D": {"checkpoint": "4", "step": "4"},
    }
    files = [save_sheet(tmp_path / name / f"{name}.json", run, dataset=name, **saved[name]) for name in saved]
    assert list(seeds(*files)) == ["net (A)", "net (B)", "net (last, flip)", "net (step 4)"]


def test_datasets_of_one_name_with_other_masks_stay_apart(tmp_path):
    other = save_sheet(tmp_path / "other.json", tmp_path / "other", size=40)
    _, benchmarks, notes = read(bare_run(tmp_path / "run"), other)
    assert [benchmark.name for benchmark in benchmarks] == ["CAMO", "CAMO (2)"]
    assert "different images" in notes


def test_a_method_scored_on_fewer_images_is_marked_and_paired_on_the_rest(tmp_path):
    runs = [bare_run(tmp_path / str(n), shift=n, count=6 if n else 4, width=n) for n in range(3)]
    methods, benchmarks, _ = read(*runs)
    cells = [row.cells[0] for row in main_table(methods, benchmarks, {}).rows]
    assert [(cell.comparable, cell.rank) for cell in cells] == [(False, 0), (True, 1), (True, 2)]
    assert [one.images for one in statistics.compare(benchmarks[0], None, 0)] == [4, 4, 6]
    assert [one.baseline for one in statistics.compare(benchmarks[0], methods[2], 0)] == [methods[2]] * 2


@pytest.mark.parametrize(
    ("count", "training_images", "reason"), [(250, 4040, ""), (248, 4040, "ours over 248"), (250, 1336, "on 1,336")]
)
def test_published_rows_rank_only_when_comparable(tmp_path, count, training_images, reason):
    methods, benchmarks, _ = read(bare_run(tmp_path / "run", count=count, training_images=training_images))
    table = main_table(methods, benchmarks, {}, published_rows())
    cells = [row.cells[0] for row in table.rows if row.source]
    assert len(cells) == len(published_rows())
    assert {cell.comparable for cell in cells} == {any(cell.rank for cell in cells)} == {not reason}
    assert reason in " ".join(table.notes)


def test_an_exports_training_set_decides_comparability_too(tmp_path):
    trained = {"training_images": "1335", "training_sets": "TrainDataset"}
    methods, benchmarks, _ = read(save_sheet(tmp_path / "CAMO.json", tmp_path / "export", count=250, **trained))
    assert "export was trained on 1,335 (TrainDataset)" in " ".join(
        main_table(methods, benchmarks, {}, published_rows()).notes
    )


def test_the_table_says_how_many_test_photos_were_trained_on(tmp_path):
    methods, benchmarks, _ = read(save_sheet(tmp_path / "CAMO.json", tmp_path / "net", trained_on="2"))
    assert main_table(methods, benchmarks, {}).notes == ["net was trained on 2 of the photos of CAMO."]


def test_the_bootstrap_matches_the_normal_interval_and_is_paired():
    rng = np.random.default_rng(0)
    baseline = rng.uniform(size=(400, 1, 1))
    gain = rng.normal(0.01, 0.02, baseline.shape)
    (interval,) = statistics.paired_bootstrap(baseline + gain, baseline, seed=0)
    margin = 1.96 * gain.std() / 20
    assert interval == pytest.approx((gain.mean(), gain.mean() - margin, gain.mean() + margin), abs=margin / 15)
    assert statistics.paired_bootstrap(baseline + gain, baseline, seed=0) == [interval]
    assert statistics.paired_bootstrap(baseline + gain, baseline, seed=1) != [interval]
    assert statistics.paired_bootstrap(baseline, baseline, seed=0) == [(0, 0, 0)]


def test_the_bootstrap_counts_the_variation_between_seeds():
    baseline = np.random.default_rng(0).uniform(size=(50, 1, 1))
    two_seeds = baseline + np.array([-0.01, 0.03])[:, None]
    assert statistics.paired_bootstrap(two_seeds, baseline, seed=0) == [pytest.approx((0.01, -0.01, 0.03))]


def test_groups():
    images = [(key, area) for key, area in zip([*KEYS[2:4], "frog"], (0.019, 0.02, 0.9), strict=True)]
    assert list(statistics.by_size(images)) == ["under 2%", "2% to 10%", "25% or more"]
    assert list(statistics.by_class(images, fine=False)) == ["Aquatic", "Flying"]
    assert statistics.by_class(images, fine=True) == {"Aquatic / Crab": images[:1], "Flying / Bird": images[1:2]}

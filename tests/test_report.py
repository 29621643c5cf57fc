"""`cod report` from end to end: its files, its page in a browser, its LaTeX, and its refusals."""

import csv
import re
import shutil
import subprocess
import sys

import pytest

from cod_jax.cli import main
from cod_jax.metrics import ScoreSheet, score_sheet
from cod_jax.report import build, formats
from cod_jax.report.gallery import Gallery
from cod_jax.report.inputs import read_trials
from cod_jax.report.methods import gather
from cod_jax.report.notes import Notes
from cod_jax.report.table import Cell, Column, Row, Table, mark_best
from input_pipeline.errors import UserError
from tests.browser import needs_browser, probed
from tests.test_report_support import HOSTILE, KEYS, bare_run, scored_maps, square, write_squares

# The report allows no script, so a page around it does the looking.
PROBE = """<iframe src="{page}" width="1200" height="800"></iframe><pre></pre><script>
onload = () => {{
  const page = frames[0].document, all = selector => [...page.querySelectorAll(selector)];
  const inner = () => all("td.inner").filter(cell => cell.offsetWidth).length;
  const found = {{
    names: all("#table-scores tbody .label").map(cell => cell.innerText),
    pictures: all("img").map(image => image.src.startsWith("data:") && image.naturalWidth > 0),
    anchors: all("a[href^='#']").map(link => !!page.querySelector(link.hash)),
    requests: frames[0].performance.getEntriesByType("resource").length,
    overflow: page.documentElement.scrollWidth > page.documentElement.clientWidth,
    weight: frames[0].getComputedStyle(all(".mark1 span")[0]).fontWeight,
    inner: inner(),
  }};
  all("input").forEach(box => box.click());
  document.querySelector("pre").textContent = JSON.stringify({{...found, hidden: inner()}});
}};
</script>"""


def rows_of(file):
    return list(csv.DictReader(file.read_text(encoding="utf-8").splitlines()))


@pytest.fixture(scope="module")
def report(tiny_run, tmp_path_factory):
    """A moved run and two sets of maps, all on one dataset."""
    root = tmp_path_factory.mktemp("report")
    maps = scored_maps(root, HOSTILE, 0, "exact"), scored_maps(root, "Shifted", 2)
    run = shutil.copytree(tiny_run, root / "first", ignore=shutil.ignore_patterns("scores"))
    assert main(["evaluate", f"--model={run}", str(root / "COD10K"), f"--save={run / 'scores'}"]) == 0
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("cod_jax.report.costs.TIMING_SECONDS", 0.01)
        inputs = map(str, [run.rename(root / "tiny"), *maps])
        assert main(["report", *inputs, f"--out={root / 'out'}", "--published", "--examples=1"]) == 0
    return root / "out"


def test_the_table_holds_the_scores_and_the_costs(report):
    tiny, exact, shifted, *published = rows_of(report / "tables" / "scores.csv")
    assert all(float(tiny[column]) > 0 for column in ("Params (M)", "GFLOPs", "Images/s"))
    assert float(shifted["COD10K (6) MAE"]) == ScoreSheet.load(report.parent / "maps-COD10K.json").summary()["mae"]
    assert [row["COD10K (6) MAE rank"] for row in (exact, shifted, tiny)] == ["1", "2", "3"]
    assert exact["Method"] == "'" + HOSTILE
    assert all(row["Source"] and row["COD10K (6) S comparable"] == "no" for row in published)


def test_every_part_is_there_and_linked(report):
    page = (report / "index.html").read_text(encoding="utf-8")
    files = {path.relative_to(report).as_posix() for path in report.glob("*/*")}
    assert set(re.findall(r'href="((?:tables|figures)/[^"]+)"', page)) == files
    parts = ("bars", "curves", "differences", "sizes", "superclasses", "examples")
    figures = {"training", "learning-rates", *(f"{part}-cod10k" for part in parts)}
    assert {path.stem for path in report.glob("figures/*") if path.read_bytes().startswith(b"%PDF")} == figures
    assert [row["Class"] for row in rows_of(report / "tables/classes-cod10k.csv")] == [
        "Aquatic / Crab",
        "Flying / Bird",
    ]
    assert all(f'alt="{column}' in page for column in ("Photo", "Truth", "Shifted", "tiny: edge", "tiny: bgfm"))
    assert 'id="notes"' not in page
    assert "http" not in re.sub(r'"data:[^"]*"', "", page).replace("http-equiv", "")


@needs_browser
def test_the_page_in_a_browser(report, tmp_path):
    alone = tmp_path / "alone.html"
    shutil.copy(report / "index.html", alone)
    found = probed(tmp_path, PROBE.format(page=alone.name))
    assert found["names"][:3] == ["tiny", HOSTILE, "Shifted"]
    assert len(found["pictures"]) > 20 and all(found["pictures"]) and all(found["anchors"])
    assert (found["requests"], found["overflow"], found["weight"]) == (0, False, "700")
    assert found["inner"] > found["hidden"] == 0


def test_the_latex_compiles(report, tmp_path):
    if not shutil.which("pdflatex") or subprocess.run(["kpsewhich", "booktabs.sty"], capture_output=True).returncode:
        pytest.skip("needs pdflatex with booktabs")
    folder = shutil.copytree(report, tmp_path / "copy")
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "-no-shell-escape", "tables.tex"]
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace", timeout=120)
    assert result.returncode == 0, result.stdout
    assert "Overfull" not in result.stdout


def test_methods_are_renamed_and_images_and_published_rows_are_chosen(unrendered, tmp_path):
    maps = [str(scored_maps(tmp_path, name, shift, name)) for name, shift in (("a", 0), ("b", 2))]
    choices = [
        "--rename",
        "a",
        HOSTILE,
        "--rename",
        "b",
        "a",
        "--baseline=b",
        "--published-rows=c3net-dinov2-l,SINet-V2",
    ]
    choices += [f"--image={KEYS[4]}.jpg", f"--image=COD10K/{KEYS[1]}"]
    assert main(["report", *maps, f"--out={tmp_path / 'out'}", *choices]) == 0
    scores, (difference,) = (rows_of(tmp_path / f"out/tables/{name}.csv") for name in ("scores", "differences-cod10k"))
    assert [row["Method"] for row in scores] == ["'" + HOSTILE, "a", "C3Net-DINOv2-L [1]", "SINetV2 [2]"]
    assert difference["Baseline"] == "a" and scores[2]["COD10K (6) S"] == "0.898"
    page = (tmp_path / "out" / "index.html").read_text(encoding="utf-8")
    assert re.findall(r"COD10K-CAM[\w-]+", page) == [KEYS[4], KEYS[1]]
    assert "<img src=x" not in page and "Ranked by" not in page and "Dice@0.5" in page
    with pytest.raises(UserError, match="a name of its own"):
        build.write_report(*maps, out=tmp_path / "other", rename={"a": "b"})


def test_ties_share_a_mark_and_names_stay_text():
    cells = [Cell(value) for value in (0.9001, 0.9004, 0.8, 0.7, 0.6, None)]
    mark_best(cells, lower_is_better=False)
    assert [cell.rank for cell in cells] == [1, 1, 2, 3, 0, 0]
    table = Table("T", ["Method"], [Column("@x")], [Row(["-a|*b*<i>\n&"], [cell]) for cell in cells])
    assert r"| -a\|\*b\*\<i\>\\n\& | **0.900** |" in formats.markdown(table)
    assert r"-a\textbar{}{*}b{*}\textless{}i\textgreater{}\textbackslash{}n\& & \underline{0.800}" in formats.latex(
        table, "t"
    )
    assert formats.csv_file(table).splitlines()[:2] == ['"Method","\'@x","\'@x rank"', '"\'-a|*b*<i>\\n&",0.9001,1']


def test_a_model_that_cannot_be_loaded_is_a_note(unrendered, tmp_path):
    run = bare_run(tmp_path / "run")
    shutil.rmtree(run / "scores")
    (run / "history.json").write_text("{")
    assert main(["report", str(run), f"--out={tmp_path / 'out'}"]) == 0
    page = (tmp_path / "out" / "index.html").read_text(encoding="utf-8")
    assert all(reason in page for reason in ("has no checkpoint", "has no scores", "No training curves"))


def test_no_models_loads_neither_jax_nor_tensorflow(tmp_path):
    run = bare_run(tmp_path / "run")
    empty = score_sheet(square(0), 0 * square(0), dataset="CAMO")  # No object, and so no curves either.
    empty.sources = {"model": str(run)}
    empty.save(run / "scores" / "CAMO.json", overwrite=True)
    script = (
        "import sys; from cod_jax.cli import main; "
        "sys.exit(main(sys.argv[1:]) or 'jax' in sys.modules or 'tensorflow' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script, "report", run, "--no-models", f"--out={run / 'out'}"], check=True)
    assert "Models were not loaded" in (run / "out" / "index.html").read_text(encoding="utf-8")
    assert rows_of(run / "out" / "tables" / "all-scores-camo.csv")[-1]["run"] == "1.0"


@pytest.mark.parametrize(
    ("removed", "columns", "reason"),
    [
        ("COD10K/Imgs", ["Truth", "Maps"], "No photos"),
        ("maps", ["Photo", "Truth"], "No masks of Maps"),
        ("COD10K", None, "No examples"),
        ("maps/COD10K", ["Photo", "Truth", "Maps"], "not those that were scored"),
    ],
)
def test_examples_do_without_what_is_gone(tmp_path, removed, columns, reason):
    notes = Notes()
    (method,), (benchmark,) = gather(read_trials([scored_maps(tmp_path, "Maps", 1)], notes), notes)
    shutil.rmtree(tmp_path / removed)
    if removed == "maps/COD10K":
        write_squares(tmp_path / removed, shift=5)
    gallery = Gallery(benchmark, 2, notes)
    gallery.add_saved_maps(method)
    assert [reason in note for note in notes.texts] == [True]
    if columns:
        assert [heading for heading, _ in gallery.columns(inner=False)] == columns
        scores = [benchmark.rows[method][0][example.image]["s_measure"] for example in gallery.examples]
        assert scores[0] >= scores[1] > scores[3] >= scores[2]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("absent --out=out", "absent does not exist"),
        ("maps --out=out", "cod score"),
        ("site/index.html --out=out", "not a file of scores"),
        ("broken --out=out", "run.json has no valid format_version"),
        ("run --out=site", "index.html was not written by cod-jax"),
        ("run --out=s3://bucket/out", "is a URL"),
        ("run --out=run/run.json", "run.json is a file"),
        ("run --out=out --baseline=nobody", "Choose one of: run"),
        ("run --out=out --rename nobody Ours", "--rename nobody names no method. Choose one of: run"),
        ("run --out=out --image=CAMO/7", "Did you mean CAMO/"),
        ("run --out=out --published-rows=SINet,Nobody", "no row for 'Nobody'"),
    ],
)
def test_mistakes(tmp_path, monkeypatch, capsys, arguments, message):
    monkeypatch.chdir(tmp_path)
    bare_run(tmp_path / "run")
    write_squares(tmp_path / "maps")
    for file in (tmp_path / "site" / "index.html", tmp_path / "broken" / "run.json"):
        file.parent.mkdir()
        file.write_text("{}")
    assert main(["report", *arguments.split()]) == 1
    error = capsys.readouterr().err
    assert message in error and len(error.splitlines()) <= 2
    assert not (tmp_path / "out").exists()

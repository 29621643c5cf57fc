"""The results as Markdown tables, for docs/performance.md. What was not measured is listed as such."""

from collections.abc import Mapping, Sequence
from typing import Any

from benchmarks.campaign.plan import Setting, Stage

Entry = Mapping[str, Any]
Rows = list[list[str]]

REDUCED = "**Reduced size.** These figures rehearse the campaign. They are not the paper's recipe, nor a GPU's speed."
CURVE_ROWS = 8
SCORES = {"S": "s_measure", "Weighted F": "weighted_f", "Mean E": "mean_e", "MAE": "mae"}


def tables(setting: Setting, stages: Sequence[Stage], entries: Mapping[str, Entry]) -> str:
    tasks = [task for stage in stages for task in stage.tasks]
    done = [task for task in tasks if "result" in entries.get(task.name, {})]

    def results(*functions: str) -> list[Entry]:
        """Each with its task's name, seconds and attempts."""
        found = (task.name for task in done if task.function.endswith(functions))
        return [{"name": name, **entries[name], **entries[name]["result"]} for name in found]

    sections = [
        ("Agreement with the CPU's plain float32", _agreement(results(":network", ":attention"))),
        ("Steps", _steps(results(":side"))),
        ("The recipe", _recipe(results(":whole"))),
        ("Input", _input(results(":pipeline"))),
        ("Loss curves", _curves(results(":curve"))),
        ("Not measured", _missing({task.name: entries.get(task.name, {}) for task in tasks if task not in done})),
    ]
    machines = sorted({f"{result['version']} on {result['device']}" for result in results("") if "device" in result})
    parts = [REDUCED if setting.reduced else "", f"Measured with {'; '.join(machines)}." if machines else ""]
    parts += [f"### {title}\n\n{_markdown(rows)}" for title, rows in sections if len(rows) > 1]
    return "\n\n".join(filter(None, parts)) + "\n"


def _markdown(rows: Rows) -> str:
    lines = [rows[0], ["---"] * len(rows[0]), *rows[1:]]
    return "\n".join(f"| {' | '.join(cell.replace('|', '/') for cell in line)} |" for line in lines)


def _agreement(results: Sequence[Entry]) -> Rows:
    rows = [["Case", "Outputs' error (limit)", "Gradients' error (limit)", "Flash attention", "Agrees"]]
    for result in results:
        errors = (f"{e:.1e} ({limit:.1e})" for e, limit in zip(result["errors"], result["limits"], strict=True))
        flash, agrees = "yes" if result["flash_attention"] else "no", "yes" if result["agrees"] else "**NO**"
        rows.append([result["name"], *errors, flash, agrees])
    return rows


def _steps(results: Sequence[Entry]) -> Rows:
    rows = [["Case", "Precision", "Images/s", "Step, ms", "Ours is faster by", "Compile, s", "Peak memory, GB"]]
    ours = {(r["case"], r["device"]): r["images_per_second"] for r in results if r["name"].endswith(", ours")}
    for result in sorted(results, key=lambda result: (":infer:" in result["case"], result["case"])):
        rate, base = result["images_per_second"], ours.get((result["case"], result["device"]))
        faults = "".join(f", {result[key]} {key}" for key in ("graph_breaks", "cuda_graph_skips") if result.get(key))
        compiling = "resumed" if result["compile_seconds"] is None else f"{result['compile_seconds']:.0f}"
        figures = [f"{rate:.1f}", f"{result['step_ms']:.1f}", f"{base / rate:.2f}" if base else "", compiling]
        rows.append([result["name"] + faults, result["dtype"], *figures, f"{result['peak_gb']:.1f}"])
    return rows


def _recipe(results: Sequence[Entry]) -> Rows:
    rows = [["Run", "Test set", *SCORES, "Median images/s", "Wall time"]]
    for r in results:
        run = (
            f"`me2f` on {r['backbone']}, width {r['width']}, {r['image_size']} px, batch {r['batch_size']}, "
            f"{r['epochs']} epoch(s) of {r['training_images']:,} photos, {r['dtype']}"
        )
        scores = (f"{r['scores'][key]:.3f}" for key in SCORES.values())
        time = f"{r['seconds']:.0f} s" + (f" in {r['attempts']} launches" if r["attempts"] > 1 else "")
        rows.append(
            [run, f"{r['test']}, {r['scores']['images']} photos", *scores, f"{r['images_per_second']:.1f}", time]
        )
    return rows


def _input(results: Sequence[Entry]) -> Rows:
    rows = [["Pairs", "Size", "Threads", "Hashing and decoding, once", "Images/s"]]
    for r in results:
        figures = [f"{r['caching_seconds']:.1f} s", f"{r['images_per_second']:,.0f}"]
        rows.append([f"{r['pairs']:,}", f"{r['size']} px", str(r["threads"]), *figures])
    return rows


def _curves(results: Sequence[Entry]) -> Rows:
    points = list(zip(*(zip(r["steps"], r["losses"], strict=True) for r in results), strict=True))
    shown = points[:: -max(1, len(points) // CURVE_ROWS)][::-1]
    header = ["Step", *(f"Loss in {result['dtype']}" for result in results)]
    return [header, *([str(row[0][0]), *(f"{loss:.4f}" for _, loss in row)] for row in shown)]


def _missing(entries: Mapping[str, Entry]) -> Rows:
    rows = [["Measurement", "Why"]]
    for name, entry in entries.items():
        why = f"stopped after {entry['seconds']:.0f} s" if entry else "not begun"
        rows.append([name, "failed: " + " ".join(entry["error"].split())[-300:] if "error" in entry else why])
    return rows

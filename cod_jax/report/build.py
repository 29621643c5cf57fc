"""`write_report`: from paths to a finished folder."""

import dataclasses
import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cod_jax.console import track
from cod_jax.report import costs, drawing, score_figures, score_tables, statistics, training_figures
from cod_jax.report.gallery import Gallery, find_images
from cod_jax.report.inputs import Trial, read_trials
from cod_jax.report.methods import Benchmark, Method, find_method, gather
from cod_jax.report.notes import Notes
from cod_jax.report.options import Options
from cod_jax.report.page import PAGE, Page
from cod_jax.report.published import published_rows
from cod_jax.report.runs import weights_in
from cod_jax.storage.identity import weights_of
from cod_jax.storage.result_folder import ResultFolder
from input_pipeline.errors import UserError
from input_pipeline.paths import writable_path
from input_pipeline.specs import absolute

if TYPE_CHECKING:
    from cod_jax.inference.model import Model


def write_report(*inputs: str | os.PathLike[str], out: str | os.PathLike[str], **settings: Any) -> Path:
    """Writes the report on these runs, sweeps and scores, and returns its page. `settings` are those of `Options`."""
    paths, options = [absolute(os.fspath(path)) for path in inputs], Options(**settings)
    if not paths:
        raise UserError("A report needs at least one run, sweep or file of scores.")
    cited = published_rows(options.published_rows) if options.published or options.published_rows else []
    folder, notes = ResultFolder(writable_path(out, "--out"), "report", options.overwrite), Notes()
    folder.check([PAGE])  # At once, so that the user does not wait for a report to hear it.
    if options.code:
        from cod_jax.config import use_code

        use_code(options.code)
    methods, benchmarks = gather(read_trials(paths, notes), notes, options.rename)
    baseline = find_method(options.baseline, methods, options.rename) if options.baseline else None
    named = find_images(options.images, benchmarks)
    galleries = [Gallery(benchmark, options.examples, notes, named.get(benchmark)) for benchmark in benchmarks]
    measured = _visit_methods(methods, galleries, options.models, notes)

    page, colours = Page(), drawing.colours_of(methods)
    page.section("Scores")
    page.table("scores", score_tables.main_table(methods, benchmarks, measured, cited))
    with drawing.styled():
        for gallery in track(galleries, "Drawing", len(galleries)):
            _DatasetSection(page, gallery, colours, notes).add(baseline, options.seed)
        page.section("Training")
        if progress := training_figures.progress(methods, colours):
            page.chart("training", progress)
        if rates := training_figures.rates(methods):
            page.chart("learning-rates", rates)
    folder.write(page.files(options.title, colours, len(benchmarks), notes.shareable))
    return folder.path / PAGE


def _visit_methods(
    methods: Sequence[Method], galleries: Sequence[Gallery], load_models: bool, notes: Notes
) -> dict[Method, costs.Cost]:
    """Adds each method's masks to the galleries, and measures its model. One model is in memory at a time."""
    measured = {}
    for method in track(methods, "Measuring and predicting", len(methods)):
        own = [gallery for gallery in galleries if method in gallery.benchmark.methods]
        if not method.trials[0].model:
            for gallery in own:
                gallery.add_saved_maps(method)
        elif not load_models:
            notes.add("Models were not loaded (--no-models), so their size, speed and example masks are left out.")
        else:
            try:
                measured[method] = _use_model(method, own)
            except Exception as error:  # Orbax, JAX and a third party's model each fail in their own way.
                text = f"No size, speed or example masks for {method.name}: its model cannot be used."
                notes.add(text, *(trial.model for trial in method.trials), cause=error)
    return measured


def _use_model(method: Method, galleries: Sequence[Gallery]) -> costs.Cost:
    # The first seed that was scored on a dataset is the one whose masks are shown.
    shown = {g: next(n for n, t in enumerate(method.trials) if t.sheet(g.benchmark.name)) for g in galleries}
    for index in dict.fromkeys(shown.values()) or [0]:
        model = _reopen(method.trials[index])
        for gallery in galleries:
            if shown[gallery] == index:
                gallery.add_predictions(method, model)
    return costs.measure(model)


def _reopen(trial: Trial) -> "Model":
    """The very weights that were scored, at the size that they were scored at, as far as the sheets tell."""
    from cod_jax.inference.loading import load  # Loads JAX, which a report on saved maps does without.

    gone = UserError(f"{trial.model} no longer holds the weights that were scored.", trial.model)
    if trial.is_gone:
        raise gone
    kept = trial.steps & set(map(str, trial.run.checkpoints)) if trial.run else set()
    size = next((sheet.sources.get("size") for sheet in trial.sheets), None)
    model = load(trial.model, min(kept, default="best"), size=size)
    if any(weights_in(sheet) not in (None, weights_of(model.identity)) for sheet in trial.sheets):
        raise gone
    return model


@dataclasses.dataclass
class _DatasetSection:
    page: Page
    gallery: Gallery
    colours: drawing.Colours
    notes: Notes

    @property
    def benchmark(self) -> Benchmark:
        return self.gallery.benchmark

    def add(self, baseline: Method | None, seed: int) -> None:
        page, benchmark, name = self.page, self.benchmark, self.benchmark.name
        page.section(name)
        if benchmark.images:
            page.chart(f"bars-{name}", score_figures.bars(benchmark, self.colours))
            page.chart(f"curves-{name}", score_figures.curves(benchmark, self.colours))
        page.table(f"all-scores-{name}", score_tables.full_table(benchmark), folded=bool(benchmark.images))
        self._add_differences(baseline, seed)
        self._add_groups()
        if self.gallery.examples:
            pdf = score_figures.examples(self.gallery)
            page.gallery(
                f"examples-{name}", self.gallery, pdf, "Best and worst images" if self.gallery.judge else "Examples"
            )

    def _add_differences(self, baseline: Method | None, seed: int) -> None:
        benchmark, name = self.benchmark, f"differences-{self.benchmark.name}"
        if comparisons := statistics.compare(benchmark, baseline, seed):
            table = score_tables.difference_table(benchmark, comparisons, seed)
            self.page.table(name, table, "Is the difference more than noise?")
            self.page.chart(name, score_figures.differences(benchmark, comparisons, self.colours))
        elif len(benchmark.methods) > 1:
            self.notes.add(f"No differences on {benchmark.name}: no method shares two images there with a baseline.")

    def _add_groups(self) -> None:
        benchmark, name = self.benchmark, self.benchmark.name
        images = benchmark.shared_images(*benchmark.methods)
        for file, heading, basis, groups in (
            ("sizes", "By object size", "the object's share of the image", statistics.by_size(images)),
            ("superclasses", "By COD10K class", "superclass", statistics.by_class(images, fine=False)),
        ):
            if groups:
                title = f"Scores on {name} by {basis}"
                self.page.chart(f"{file}-{name}", score_figures.groups(title, benchmark, groups, self.colours), heading)
                self.page.table(f"{file}-{name}", score_tables.group_table(title, benchmark, groups))
        if classes := statistics.by_class(images, fine=True):
            self.page.table(f"classes-{name}", score_tables.class_table(benchmark, classes), folded=True)

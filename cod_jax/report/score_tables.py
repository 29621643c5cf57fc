"""The report's tables."""

from collections.abc import Mapping, Sequence

from cod_jax.metrics.catalogue import CATALOGUE
from cod_jax.report import published, statistics
from cod_jax.report.costs import Cost
from cod_jax.report.methods import Benchmark, Method
from cod_jax.report.statistics import HEADLINE, LOWER_IS_BETTER, Comparison, Estimate, Groups
from cod_jax.report.table import NOT_COMPARABLE, Cell, Column, Row, Table, mark_best

_NAMES = {key: metric.label for key, metric in CATALOGUE.items()} | {"false_positive_rate": "false-positive rate"}
GROUP_METRICS = ("s_measure", "weighted_f", "mae")
_WHICH_DICE = (
    "Dice@0.5, IoU@0.5, accuracy, precision, recall, specificity and F2 are taken at probability 0.5. "
    "Mean Dice and mean IoU are averages over 256 thresholds of the stretched map."
)


def metric_column(metric: str, group: str = "") -> Column:
    arrow = "\N{DOWNWARDS ARROW}" if metric in LOWER_IS_BETTER else "\N{UPWARDS ARROW}"
    return Column(_NAMES[metric], group, arrow)


def _cell(estimate: Estimate | None, comparable: bool = True) -> Cell:
    return Cell(estimate.mean, estimate.spread, comparable=comparable) if estimate else Cell()


def _rank_columns(rows: Sequence[Row], metrics: Sequence[str], first: int = 0) -> None:
    for index, metric in enumerate(metrics, first):
        mark_best((row.cells[index] for row in rows), metric in LOWER_IS_BETTER)


def _sized(name: str, images: int) -> str:
    return f"{name} ({images:,})"


def main_table(
    methods: Sequence[Method],
    benchmarks: Sequence[Benchmark],
    costs: Mapping[Method, Cost],
    cited: Sequence[published.PublishedRow] = (),
) -> Table:
    """The paper's table: each method's cost, then its headline scores on each dataset."""
    table = Table(
        "Scores on each dataset, whose number of images is in brackets",
        ["Method"],
        [],
        [Row([m.name], []) for m in methods],
    )
    if any(len(method.trials) > 1 for method in methods):
        table.columns.append(Column("Seeds"))
        for method, row in zip(methods, table.rows, strict=True):
            row.cells.append(Cell(len(method.trials) if method.runs else None, digits=0))
    if costs:
        _add_costs(table, [costs.get(method) for method in methods])
    leading = len(table.columns)
    for benchmark in benchmarks:
        table.columns += [metric_column(metric, _sized(benchmark.name, len(benchmark.images))) for metric in HEADLINE]
        for method, row in zip(methods, table.rows, strict=True):
            scores = statistics.estimates(benchmark, method)
            row.cells += [_cell(scores.get(m), bool(scores) and benchmark.is_complete(method)) for m in HEADLINE]
        table.notes += _coverage_notes(benchmark)
    if cited:
        _add_published(table, cited, benchmarks, leading)
    _rank_columns(table.rows, HEADLINE * len(benchmarks), leading)
    return table


def _add_costs(table: Table, costs: Sequence[Cost | None]) -> None:
    table.columns += [Column("Params (M)"), Column("GFLOPs"), Column("Images/s")]
    for cost, row in zip(costs, table.rows, strict=True):
        if cost:
            row.cells += [Cell(cost.parameters / 1e6, digits=2), Cell(cost.flops / 1e9, digits=2)]
            row.cells.append(Cell(cost.images_per_second, digits=1))
        else:
            row.cells += [Cell(), Cell(), Cell()]
    hardware = next(cost.hardware for cost in costs if cost)
    table.notes.append(
        f"Images/s was measured for this report on {hardware}, from decoded photos to probabilities. FLOPs are XLA's "
        "count for one image at the model's input size; a multiply-add counts as two, where many papers count one."
    )


def _coverage_notes(benchmark: Benchmark) -> list[str]:
    notes = []
    for method, seeds in benchmark.rows.items():
        if not benchmark.is_complete(method):
            notes.append(
                f"{NOT_COMPARABLE} {method.name} is not comparable on {benchmark.name}, and not ranked: it was scored "
                f"on {len(benchmark.shared_images(method)):,} images that are not the same {len(benchmark.images):,}."
            )
        counts = [sheet.sources.get("trained_on", "") for sheet in method.sheets(benchmark.name)]
        if trained_on := max((int(count) for count in counts if count.isdecimal()), default=0):
            notes.append(f"{method.name} was trained on {trained_on:,} of the photos of {benchmark.name}.")
        if len(seeds) < len(method.trials):
            notes.append(f"{method.name} has scores on {benchmark.name} for {len(seeds)} of its seeds.")
    return notes


def _add_published(
    table: Table, rows: Sequence[published.PublishedRow], benchmarks: Sequence[Benchmark], leading: int
) -> None:
    official = {benchmark: published.official_name(benchmark) for benchmark in benchmarks}
    obstacles = {b: published.obstacles(b) for b in benchmarks if official[b] in rows[0].scores}
    if not obstacles:
        table.notes.append(f"No published rows: they exist only for {', '.join(rows[0].scores)}.")
        return
    sources = list(dict.fromkeys(row.source for row in rows))
    for row in rows:
        cells = [Cell() for _ in range(leading)]
        for benchmark in benchmarks:
            scores = row.scores.get(official[benchmark], {})
            cells += [Cell(scores.get(metric), comparable=not obstacles.get(benchmark)) for metric in HEADLINE]
        label = f"{row.method} [{sources.index(row.source) + 1}]"
        table.rows.append(Row([label], cells, "; ".join(filter(None, [row.source, row.remark]))))
    table.notes += [
        f"{NOT_COMPARABLE} Published rows are not comparable on {benchmark.name}, and not ranked: {'; '.join(reasons)}."
        for benchmark, reasons in obstacles.items()
        if reasons
    ]
    if unknown := dict.fromkeys(
        m.name for benchmark in obstacles for m in benchmark.methods if not m.trials[0].training
    ):
        table.notes.append(f"The training set is not known for {', '.join(unknown)}.")
    cited = [f"[{number}] {source}." for number, source in enumerate(sources, 1)]
    remarks = [f"{row.method}: {row.remark}." for row in rows if row.remark]
    table.notes.append(" ".join(["Published in:", *cited, *remarks]))


def full_table(benchmark: Benchmark) -> Table:
    """Every metric, a row each."""
    scores = {method: statistics.estimates(benchmark, method) for method in benchmark.methods}
    complete = {method: benchmark.is_complete(method) for method in benchmark.methods}
    counts = {"images": "images"}
    metrics = [*CATALOGUE]
    if any(own["empty_images"].mean for own in scores.values()):
        counts["empty_images"] = "images with no object"
        metrics.append("false_positive_rate")
    rows = [Row([label], [Cell(own[key].mean, digits=0) for own in scores.values()]) for key, label in counts.items()]
    for metric in metrics:
        cells = [_cell(own.get(metric), complete[method]) for method, own in scores.items()]
        mark_best(cells, metric in LOWER_IS_BETTER)
        rows.append(Row([metric_column(metric).heading], cells))
    columns = [Column(method.name) for method in scores]
    notes = [*_coverage_notes(benchmark), _WHICH_DICE]
    return Table(f"Every score on {benchmark.name}", ["Score"], columns, rows, notes)


def difference_table(benchmark: Benchmark, comparisons: Sequence[Comparison], seed: int) -> Table:
    rows = [
        Row(
            [comparison.method.name, comparison.baseline.name],
            [
                Cell(comparison.images, digits=0),
                *(Cell(interval.difference, digits=4, interval=interval) for interval in comparison.intervals.values()),
            ],
        )
        for comparison in comparisons
    ]
    notes = [
        f"The method's score less the baseline's, with a {statistics.CONFIDENCE:.0%} interval from "
        f"{statistics.RESAMPLES:,} paired resamples (seed {seed}) of the images that both have, and of each one's "
        "seeds. Bold: the interval excludes zero, with no correction for making several comparisons."
    ]
    compared = dict.fromkeys(method for one in comparisons for method in (one.baseline, one.method))
    if single := [method.name for method in compared if len(benchmark.rows[method]) == 1]:
        notes.append(f"One seed only for {', '.join(single)}, so the intervals leave out that variation.")
    if any(len(benchmark.rows[method]) in (2, 3) for method in compared):
        notes.append("Two or three seeds show only part of their variation, so these intervals err on the narrow side.")
    columns = [Column("Images"), *map(metric_column, HEADLINE)]
    return Table(f"Differences on {benchmark.name}", ["Method", "Baseline"], columns, rows, notes)


def group_table(title: str, benchmark: Benchmark, groups: Groups) -> Table:
    """Methods down, and a few groups of images across."""
    rows = [
        Row([method.name], [_cell(scores[metric]) for scores in by_group.values() for metric in GROUP_METRICS])
        for method, by_group in statistics.group_estimates(benchmark, groups).items()
    ]
    _rank_columns(rows, GROUP_METRICS * len(groups))
    columns = [metric_column(m, _sized(name, len(images))) for name, images in groups.items() for m in GROUP_METRICS]
    return Table(
        title, ["Method"], columns, rows, ["Over the images that every method has; their number is in brackets."]
    )


def class_table(benchmark: Benchmark, groups: Groups) -> Table:
    """COD10K's many classes down, and methods across."""
    scores = statistics.group_estimates(benchmark, groups)
    rows = []
    for name, images in groups.items():
        cells = [_cell(by_group[name]["s_measure"]) for by_group in scores.values()]
        mark_best(cells, lower_is_better=False)
        rows.append(Row([name], [Cell(len(images), digits=0), *cells]))
    columns = [Column("Images"), *(Column(method.name) for method in scores)]
    return Table(f"S-measure by class on {benchmark.name}", ["Class"], columns, rows)

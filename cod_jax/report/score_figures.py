"""The figures of one dataset. Call these within `drawing.styled()`."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from cod_jax.report import statistics
from cod_jax.report.drawing import INK, Chart, Colours, add_legend, chart, panels, saved, wrapped
from cod_jax.report.gallery import Gallery
from cod_jax.report.methods import Benchmark
from cod_jax.report.score_tables import GROUP_METRICS, metric_column
from cod_jax.report.statistics import HEADLINE, LOWER_IS_BETTER, Comparison, Groups

_ERROR_BARS = {"ecolor": INK, "elinewidth": 0.9}


def _rows_height(labels: Sequence[str]) -> float:
    """In inches, for panels with a row for each label."""
    return 0.75 + len(labels) * (0.16 + 0.14 * max(label.count("\n") + 1 for label in labels))


def bars(benchmark: Benchmark, colours: Colours) -> Chart:
    scores = {method: statistics.estimates(benchmark, method) for method in benchmark.methods}
    scores = {method: own for method, own in scores.items() if HEADLINE[0] in own}
    labels = [wrapped(method.name) for method in scores]
    figure, axes = panels(len(HEADLINE), _rows_height(labels) - 0.25, sharey=True)
    for axis, metric in zip(axes, HEADLINE, strict=True):
        means = [own[metric].mean for own in scores.values()]
        spreads = [own[metric].spread or 0 for own in scores.values()]
        drawn = axis.barh(
            range(len(means)), means, 0.66, xerr=spreads, color=[colours[m] for m in scores], error_kw=_ERROR_BARS
        )
        axis.bar_label(drawn, [f"{mean:.3f}" for mean in means], padding=3, fontsize=8)
        longest = max(np.add(means, spreads).max(), 0.1) if metric in LOWER_IS_BETTER else 1
        axis.set(title=metric_column(metric).heading, xlim=(0, 1.25 * longest), ylim=(len(labels) - 0.3, -0.7))
        axis.set_xticks([])
        axis.spines["bottom"].set_visible(False)
        axis.tick_params(left=False)
        axis.grid(False)
    axes[0].set_yticks(range(len(labels)), labels)
    return chart(f"Scores on {benchmark.name}", figure)


def curves(benchmark: Benchmark, colours: Colours) -> Chart:
    figure, (precision_axis, f_axis, e_axis) = panels(3, 3.1)
    drawn = {}
    for method in benchmark.methods:
        if seeds := [sheet.curves() for sheet in method.sheets(benchmark.name) if sheet.rows]:
            mean = {name: np.mean([own[name] for own in seeds], 0) for name in seeds[0]}
            drawn[method] = colours[method]
            precision_axis.plot(mean["recall"], mean["precision"], color=colours[method])
            f_axis.plot(mean["f"], color=colours[method])
            e_axis.plot(mean["e"], color=colours[method])
    precision_axis.set(title="Precision and recall", xlabel="Recall", ylabel="Precision", xlim=(0, 1))
    for axis, title in ((f_axis, "F-measure"), (e_axis, "E-measure")):
        axis.set(title=title, xlabel="Threshold", xlim=(0, 255))
    add_legend(figure, drawn)
    return chart(f"Curves on {benchmark.name}, averaged over images and seeds", figure)


def differences(benchmark: Benchmark, comparisons: Sequence[Comparison], colours: Colours) -> Chart:
    labels = [wrapped(f"{one.method.name} vs {one.baseline.name}", 40) for one in comparisons]
    figure, axes = panels(len(HEADLINE), _rows_height(labels), sharey=True)
    for axis, metric in zip(axes, HEADLINE, strict=True):
        axis.axvline(0, color=INK, linewidth=0.8)
        for row, comparison in enumerate(comparisons):
            interval, colour = comparison.intervals[metric], colours[comparison.method]
            axis.plot([interval.low, interval.high], [row, row], color=colour)
            face = colour if interval.excludes_zero else "white"
            axis.plot(interval.difference, row, "o", color=colour, markerfacecolor=face, markersize=5)
        axis.set(title=metric_column(metric).heading, ylim=(len(labels) - 0.5, -0.5))
        axis.xaxis.set_major_locator(MaxNLocator(3))
        axis.tick_params(left=False)
    axes[0].set_yticks(range(len(labels)), labels)
    return chart(f"Differences on {benchmark.name}; a filled point's interval excludes zero", figure)


def groups(title: str, benchmark: Benchmark, members: Groups, colours: Colours) -> Chart:
    scores = statistics.group_estimates(benchmark, members)
    figure, axes = panels(len(GROUP_METRICS), 2.6)
    width, centres = 0.8 / max(len(scores), 2), np.arange(len(members))
    for axis, metric in zip(axes, GROUP_METRICS, strict=True):
        for index, (method, by_group) in enumerate(scores.items()):
            own = [group[metric] for group in by_group.values()]
            axis.bar(
                centres + (index - (len(scores) - 1) / 2) * width,
                [estimate.mean for estimate in own],
                width,
                yerr=[estimate.spread or 0 for estimate in own],
                color=colours[method],
                error_kw=_ERROR_BARS,
            )
        labels = [f"{name}\n({len(images):,})" for name, images in members.items()]
        axis.set_xticks(centres, labels, fontsize=7)
        axis.set(title=metric_column(metric).heading, xlim=(-0.6, len(members) - 0.4))
        axis.grid(False, axis="x")
    add_legend(figure, {method: colours[method] for method in scores})
    return chart(title, figure)


def examples(gallery: Gallery) -> bytes:
    """The qualitative figure of a paper, as PDF. Its tiles are stretched to one shape, as is the custom."""
    columns = list(gallery.columns(inner=False))
    width, height, gap = 1.3, 1.0, 0.04
    headings = [wrapped(heading, 18) for heading, _ in columns]
    top = 0.1 + 0.15 * max(heading.count("\n") + 1 for heading in headings)
    rows = len(gallery.examples)
    # One axis in inches: a subplot for each tile would take seconds to lay out.
    figure = Figure(figsize=(len(columns) * width, rows * height + top))
    axis = figure.add_axes((0, 0, 1, 1))
    for index, (heading, (_, tiles)) in enumerate(zip(headings, columns, strict=True)):
        axis.text((index + 0.5) * width, -0.04, heading, ha="center", va="bottom", fontsize=8)
        for row, tile in enumerate(tiles):
            if tile:
                extent = (
                    index * width + gap / 2,
                    (index + 1) * width - gap / 2,
                    (row + 1) * height - gap,
                    row * height,
                )
                axis.imshow(tile.pixels, "gray", vmin=0, vmax=255, extent=extent, aspect="auto", interpolation="none")
    axis.set(xlim=(0, len(columns) * width), ylim=(rows * height, -top))
    axis.set_axis_off()
    return saved(figure, "pdf")

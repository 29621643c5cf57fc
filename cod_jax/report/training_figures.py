"""The figures drawn from the runs' histories. Call these within `drawing.styled()`."""

from collections.abc import Sequence

import matplotlib
import numpy as np
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from cod_jax.report.drawing import INK, Chart, Colours, add_legend, chart, panels, wrapped
from cod_jax.report.methods import Method
from cod_jax.report.runs import Run

_SCORES = {"loss": "Loss", "accuracy": "Pixel accuracy", "dice": "Dice@0.5"}
_RATE = "rate/"
_RATE_COLUMNS = 3


def _series(run: Run, name: str) -> tuple[list[float], list[float]]:
    rows = [row for row in run.history if name in row and "step" in row]
    return [row["step"] for row in rows], [row[name] for row in rows]


def _marker(values: Sequence[float]) -> str:
    return "o" if len(values) <= 12 else ""  # A line through one point shows nothing.


def progress(methods: Sequence[Method], colours: Colours) -> Chart | None:
    """A line for each seed."""
    trained = {method: colours[method] for method in methods if any(run.history for run in method.runs)}
    if not trained:
        return None
    figure, axes = panels(len(_SCORES), 3.0)
    for axis, (score, title) in zip(axes, _SCORES.items(), strict=True):
        for method, colour in trained.items():
            for run in method.runs:
                # The loss is logged within epochs too, and so has a curve even when the run is short.
                training = max(_series(run, score), _series(run, f"train/{score}"), key=lambda pair: len(pair[0]))
                for (steps, values), line in ((training, "-"), (_series(run, f"val/{score}"), "--")):
                    axis.plot(steps, values, line, color=colour, linewidth=1.2, marker=_marker(values), markersize=2.5)
        axis.set(title=title, xlabel="Step")
        axis.set_xlim(left=0)
        axis.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    lines = [("training", Line2D([], [], color=INK)), ("validation", Line2D([], [], color=INK, linestyle="--"))]
    add_legend(figure, trained, lines)
    return chart("Training, a line for each seed. Losses of different kinds are not on one scale", figure)


def rates(methods: Sequence[Method]) -> Chart | None:
    """A panel for each method's first run, with a line for each kind of layer and depth."""
    runs = {m.name: (m.runs[0], names) for m in methods if m.runs and (names := _rate_names(m.runs[0]))}
    if not runs:
        return None
    columns = min(len(runs), _RATE_COLUMNS)
    rows = -(-len(runs) // columns)
    figure, axes = panels(columns, 2.5 * rows + 0.3, rows)
    deepest = max(depth for _, names in runs.values() for _, depth in names.values())
    shades = matplotlib.colormaps["viridis"](np.linspace(0, 0.9, deepest + 1))
    for axis, (title, (run, names)) in zip(axes, runs.items(), strict=False):
        for name, (kind, depth) in names.items():
            steps, values = _series(run, name)
            line = ":" if kind == "attention" else "-"
            axis.plot(steps, values, line, color=shades[depth], linewidth=1.2, marker=_marker(values), markersize=2)
        if len({tuple(_series(run, name)[1]) for name in names}) == 1 < len(names):
            axis.set_title("all depths alike", loc="right", fontsize=8, fontweight="normal")
        axis.set(title=wrapped(title, 22), xlabel="Step", xlim=(0, None), ylim=(0, None))
        axis.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    for axis in axes[len(runs) :]:
        axis.remove()
    depths = sorted({depth for _, names in runs.values() for _, depth in names.values()})
    entries = [(f"depth {depth}", Line2D([], [], color=shades[depth])) for depth in depths]
    add_legend(figure, {}, [*entries, ("attention", Line2D([], [], color=INK, linestyle=":"))])
    return chart("Learning rate at each depth, as logged", figure)


def _rate_names(run: Run) -> dict[str, tuple[str, int]]:
    """The kind and depth of each logged rate, as ("conv", 2) for `rate/conv_2`."""
    names = dict.fromkeys(name for row in run.history for name in row if name.startswith(_RATE))
    parts = {name: name.removeprefix(_RATE).rpartition("_") for name in names}
    return {name: (kind, int(depth)) for name, (kind, _, depth) in parts.items() if depth.isdecimal()}

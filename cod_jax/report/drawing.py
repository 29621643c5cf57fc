"""What the figures share: their style, the methods' colours, and the way out to PDF and SVG."""

import contextlib
import dataclasses
import io
import textwrap
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import matplotlib.style
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from cod_jax.report.methods import Method

_WIDTH = 10.0  # Inches.
INK = "#30363d"

# Okabe and Ito's colours, which stay apart for colour-blind readers, then further dark ones.
_COLOURS = (
    *("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9"),
    *("#332288", "#882255", "#999933", "#666666", "#44aa99", "#000000"),
)
_STYLE = {
    "text.parse_math": False,  # A name may hold dollar signs.
    "font.size": 9,
    "font.sans-serif": ["DejaVu Sans", "Verdana", "Arial"],
    "pdf.fonttype": 42,  # Publishers refuse Type 3 fonts.
    "svg.fonttype": "none",  # The browser has glyphs that matplotlib lacks.
    "svg.hashsalt": "cod-jax",
    "axes.titlesize": 10,
    "axes.titlelocation": "left",
    "axes.titleweight": "bold",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#9aa3ad",
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "grid.color": "#e8ebee",
    "lines.linewidth": 1.6,
    "legend.frameon": False,
    **dict.fromkeys(("text.color", "axes.labelcolor", "xtick.labelcolor", "ytick.labelcolor"), INK),
    **dict.fromkeys(("xtick.color", "ytick.color"), "#9aa3ad"),
}

Colours = Mapping[Method, str]


@dataclasses.dataclass(frozen=True)
class Chart:
    title: str
    pdf: bytes
    svg: bytes


def colours_of(methods: Sequence[Method]) -> Colours:
    return {method: _COLOURS[index % len(_COLOURS)] for index, method in enumerate(methods)}


@contextlib.contextmanager
def styled() -> Iterator[None]:
    """From matplotlib's defaults, so that a user's `text.usetex` cannot turn names into TeX."""
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        yield


def panels(columns: int, height: float, rows: int = 1, **shared: Any) -> tuple[Figure, list[Axes]]:
    """A figure of its own, outside pyplot, which would want a display and keep it alive."""
    figure = Figure(figsize=(_WIDTH, height), layout="constrained")
    return figure, list(figure.subplots(rows, columns, squeeze=False, **shared).flat)


def wrapped(name: str, width: int = 28) -> str:
    return "\n".join(textwrap.wrap(name, width, max_lines=3, placeholder="..."))


def add_legend(figure: Figure, colours: Colours, extra: Sequence[tuple[str, Artist]] = ()) -> None:
    """Below the panels. The figure grows to hold it."""
    entries = [*((wrapped(method.name, 60), Patch(color=colour)) for method, colour in colours.items()), *extra]
    longest = max(len(line) for name, _ in entries for line in name.split("\n"))
    columns = max(1, min(len(entries), 130 // (longest + 8)))
    figure.set_figheight(figure.get_figheight() + 0.22 * -(-len(entries) // columns))
    handles = [handle for _, handle in entries]
    legend = figure.legend(handles, ["name"] * len(entries), loc="outside lower center", ncols=columns)
    for text, (name, _) in zip(legend.get_texts(), entries, strict=True):
        text.set_text(name)  # Afterwards, since a legend drops labels that start with an underscore.


def saved(figure: Figure, kind: str) -> bytes:
    """Undated, so that the same scores give the same file."""
    file = io.BytesIO()
    figure.savefig(file, format=kind, metadata={"CreationDate" if kind == "pdf" else "Date": None})
    figure.set_layout_engine("none")  # Laying out costs as much as drawing, and once serves every format.
    return file.getvalue()


def chart(title: str, figure: Figure) -> Chart:
    return Chart(title, saved(figure, "pdf"), saved(figure, "svg"))

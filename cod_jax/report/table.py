"""A table apart from its format, and the marking of its best three."""

import dataclasses
from collections.abc import Iterable, Sequence

from cod_jax.report.statistics import Interval

NOT_COMPARABLE = "\N{DAGGER}"
MISSING = "\N{EN DASH}"
MARKED_RANKS = 3


@dataclasses.dataclass
class Cell:
    """A number, or none.

    Attributes:
        spread: The standard deviation over seeds.
        interval: The bootstrap's interval, if the value is a difference.
        comparable: Whether it was measured as the others in its column were. If not, it takes no rank.
        rank: 1, 2 or 3 for the best three, and otherwise 0.
    """

    value: float | None = None
    spread: float | None = None
    digits: int = 3
    interval: Interval | None = None
    comparable: bool = True
    rank: int = 0

    @property
    def text(self) -> str:
        if self.value is None:
            return MISSING
        return _signed(self.value, self.digits) if self.interval else f"{self.value:,.{self.digits}f}"

    @property
    def detail(self) -> str:
        """What follows the number in smaller type."""
        if self.interval:
            return f"[{_signed(self.interval.low, self.digits)}, {_signed(self.interval.high, self.digits)}]"
        if self.spread is not None:
            return f"\N{PLUS-MINUS SIGN}{self.spread:.{self.digits}f}"
        return ""

    @property
    def flag(self) -> str:
        return NOT_COMPARABLE if self.value is not None and not self.comparable else ""

    @property
    def emphasis(self) -> int:
        """The rank whose type it is set in. A difference that is more than noise is set like a winner."""
        return int(self.interval.excludes_zero) if self.interval else self.rank


@dataclasses.dataclass(frozen=True)
class Column:
    """Neighbours of one `group` share a heading. `arrow` points the way that is better."""

    name: str
    group: str = ""
    arrow: str = ""

    @property
    def heading(self) -> str:
        return f"{self.name} {self.arrow}".strip()


@dataclasses.dataclass
class Row:
    """`labels` are the text on the left. A published row has a `source`."""

    labels: list[str]
    cells: list[Cell]
    source: str = ""


@dataclasses.dataclass
class Table:
    title: str
    label_headings: list[str]
    columns: list[Column]
    rows: list[Row]
    notes: list[str] = dataclasses.field(default_factory=list)

    @property
    def groups(self) -> list[tuple[str, int]]:
        """Each upper heading with the number of columns under it. Empty if no column has one."""
        spans: list[tuple[str, int]] = []
        for column in self.columns:
            width = spans.pop()[1] if spans and spans[-1][0] == column.group else 0
            spans.append((column.group, width + 1))
        return spans if any(group for group, _ in spans) else []

    @property
    def first_published(self) -> int | None:
        return next((index for index, row in enumerate(self.rows) if row.source), None)

    @property
    def footnotes(self) -> list[str]:
        """The meaning of the marks that are in use, then the table's own notes."""
        cells = [cell for row in self.rows for cell in row.cells]
        legend = []
        if any(cell.rank for cell in cells):
            legend.append("Bold is best, underlined second and italic third.")
        if any(cell.spread is not None for cell in cells):
            legend.append("\N{PLUS-MINUS SIGN} is the standard deviation over seeds.")
        return [" ".join(legend), *self.notes] if legend else self.notes


def mark_best(cells: Iterable[Cell], lower_is_better: bool) -> None:
    """Ranks by the numbers as printed, so that those which look equal are marked alike."""
    rivals = [(round(cell.value, cell.digits), cell) for cell in cells if cell.value is not None and cell.comparable]
    if len(rivals) > 1:
        best: Sequence[float] = sorted({value for value, _ in rivals}, reverse=not lower_is_better)[:MARKED_RANKS]
        for value, cell in rivals:
            cell.rank = best.index(value) + 1 if value in best else 0


def _signed(value: float, digits: int) -> str:
    return f"{value:+.{digits}f}".replace("-", "\N{MINUS SIGN}")

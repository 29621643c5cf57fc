"""Summaries as a plain-text table, for a terminal or a log."""

from collections.abc import Mapping, Sequence

from rich.cells import cell_len

from cod_jax.metrics.catalogue import CATALOGUE
from cod_jax.metrics.sheet import NOTABLE_AREA, Summary

_COLUMNS = ("s_measure", "weighted_f", "mean_e", "mae", "max_e", "mean_f", "max_f", "dice", "iou")


def format_table(summaries: Mapping[str, Summary]) -> str:
    """The headline scores, a row for each name, then a line for each name that has empty images."""
    rows = [["", "images", *(CATALOGUE[key].label for key in _COLUMNS)]]
    notes = []
    for name, summary in summaries.items():
        name = printable(name)
        scores = ("-" if summary[key] is None else f"{summary[key]:.4f}" for key in _COLUMNS)
        rows.append([name, str(summary["images"]), *scores])
        if empty := summary["empty_images"]:
            notes.append(
                f"{name}: {empty} {'image has' if empty == 1 else 'images have'} no object, counted apart; "
                f"false-positive rate {summary['false_positive_rate']:.4f} ({NOTABLE_AREA:.1%} or more of it marked)."
            )
    return "\n".join(aligned(rows) + notes)


def aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    """A line for each row, with its first cell set to the left and the others to the right."""
    name_width, *widths = (max(map(cell_len, column)) for column in zip(*rows, strict=True))
    return [
        "  ".join([name + " " * (name_width - cell_len(name)), *map(str.rjust, cells, widths)]) for name, *cells in rows
    ]


def printable(name: str) -> str:
    """Escapes what a terminal would act on or fail to encode, such as a newline in a folder's name."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in name)

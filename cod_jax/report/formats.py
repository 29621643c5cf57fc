"""A table as plain text, Markdown, CSV and LaTeX."""

import csv
import dataclasses
import io
from collections.abc import Iterable

from cod_jax.metrics.table import aligned
from cod_jax.report.table import Cell, Table
from cod_jax.report.text import csv_text, latex_text, markdown_text, printable

_MARKDOWN_MARKS = ("{}", "**{}**", "<ins>{}</ins>", "*{}*")
_LATEX_MARKS = ("{}", r"\textbf{{{}}}", r"\underline{{{}}}", r"\textit{{{}}}")
_WIDE = 8  # Columns. With more, a spread goes under its number, or the table would shrink past reading.


def plain(table: Table) -> str:
    """For a terminal, which is narrow and has no marks: each group of columns is a block of its own."""
    rows = [
        dataclasses.replace(row, cells=[dataclasses.replace(cell, rank=0) for cell in row.cells]) for row in table.rows
    ]
    blocks = []
    for group in [group for group, _ in table.groups if group] or [""]:
        shown = [index for index, column in enumerate(table.columns) if column.group in ("", group)]
        lines = [[printable(group), *(printable(table.columns[index].name) for index in shown)]]
        for row in rows:
            cells = (f"{cell.text}{cell.flag} {cell.detail}".strip() for cell in map(row.cells.__getitem__, shown))
            lines.append([printable(", ".join(row.labels)), *cells])
        blocks.append("\n".join(aligned(lines)))
    return "\n\n".join([*blocks, *dataclasses.replace(table, rows=rows).footnotes])


def markdown(table: Table) -> str:
    def cell_text(cell: Cell) -> str:
        return f"{_MARKDOWN_MARKS[cell.emphasis].format(cell.text)}{cell.flag} {cell.detail}".strip()

    headings = [*table.label_headings, *(f"{column.group} {column.heading}".strip() for column in table.columns)]
    lines = [
        [markdown_text(heading) for heading in headings],
        ["---"] * len(table.label_headings) + ["---:"] * len(table.columns),
        *([*map(markdown_text, row.labels), *map(cell_text, row.cells)] for row in table.rows),
    ]
    body = "\n".join(f"| {' | '.join(line)} |" for line in lines)
    return "\n\n".join([f"**{markdown_text(table.title)}**", body, *map(markdown_text, table.footnotes)]) + "\n"


def csv_file(table: Table) -> str:
    """Numbers stay numbers, at full precision. Spreads, intervals and marks take columns of their own."""
    columns: list[tuple[str, list[object]]] = [
        (heading, [csv_text(row.labels[index]) for row in table.rows])
        for index, heading in enumerate(table.label_headings)
    ]
    for index, column in enumerate(table.columns):
        name, cells = f"{column.group} {column.name}".strip(), [row.cells[index] for row in table.rows]
        columns.append((name, [cell.value for cell in cells]))
        extras: dict[str, list[object]] = {
            "sd": [cell.spread for cell in cells],
            "low": [cell.interval and cell.interval.low for cell in cells],
            "high": [cell.interval and cell.interval.high for cell in cells],
            "rank": [cell.rank or None for cell in cells],
            "comparable": ["no" if cell.flag else None for cell in cells],
        }
        columns += [(f"{name} {kind}", values) for kind, values in extras.items() if set(values) != {None}]
    if table.first_published is not None:
        columns.append(("Source", [csv_text(row.source) for row in table.rows]))
    file = io.StringIO()
    # Text is always quoted: some spreadsheets split at semicolons too, and would find a formula after one.
    writer = csv.writer(file, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(csv_text(heading) for heading, _ in columns)
    writer.writerows(zip(*(values for _, values in columns), strict=True))
    return file.getvalue()


def latex(table: Table, label: str) -> str:
    """A float that needs booktabs and graphicx. It shrinks if it is too large for the page."""

    def cell_text(cell: Cell) -> str:
        number = _LATEX_MARKS[cell.emphasis].format(latex_text(cell.text))
        if not cell.detail:
            return rf"{number}\rlap{{{latex_text(cell.flag)}}}" if cell.flag else number
        number, detail = number + latex_text(cell.flag), rf"{{\scriptsize {latex_text(cell.detail)}}}"
        if cell.interval or len(table.columns) > _WIDE:
            return rf"\begin{{tabular}}[t]{{@{{}}c@{{}}}}{number}\\[-2pt]{detail}\end{{tabular}}"
        return rf"{number}\,{detail}"

    def line(cells: Iterable[str]) -> str:
        return " & ".join(cells) + r" \\"

    labels = len(table.label_headings)
    lines = [r"\toprule"]
    if table.groups:
        spans = [rf"\multicolumn{{{width}}}{{c}}{{{latex_text(group)}}}" for group, width in table.groups]
        lines.append(line([""] * labels + spans))
        start = labels + 1
        for group, width in table.groups:
            lines += [rf"\cmidrule(lr){{{start}-{start + width - 1}}}"] if group else []
            start += width
    lines.append(line(map(latex_text, [*table.label_headings, *(column.heading for column in table.columns)])))
    for index, row in enumerate(table.rows):
        lines += [r"\midrule"] if index in (0, table.first_published) else []
        lines.append(line([*map(latex_text, row.labels), *map(cell_text, row.cells)]))
    return "\n".join(
        [
            r"% Needs \usepackage{booktabs,graphicx}.",
            r"\begin{table*}[tp]",
            r"\centering\setlength{\tabcolsep}{4pt}",
            rf"\caption{{{latex_text(table.title)}.}}\label{{tab:{label}}}\smallskip",
            rf"\sbox0{{\begin{{tabular}}{{{'l' * labels}{'c' * len(table.columns)}}}",
            *lines,
            r"\bottomrule",
            r"\end{tabular}}",
            r"\ifdim\wd0>\linewidth\sbox0{\resizebox{\linewidth}{!}{\usebox0}}\fi",
            r"\ifdim\dimexpr\ht0+\dp0\relax>0.8\textheight\sbox0{\resizebox*{!}{0.8\textheight}{\usebox0}}\fi",
            r"\usebox0\par\smallskip",
            r"{\footnotesize\raggedright",
            *(latex_text(note) + r"\par" for note in table.footnotes),
            "}",
            r"\end{table*}",
            "",
        ]
    )


def latex_document(files: Iterable[str]) -> str:
    """A document that shows each table on a page of its own."""
    return "\n".join(
        [
            r"\documentclass{article}",
            r"\usepackage[margin=2cm]{geometry}",
            r"\usepackage{booktabs,graphicx}",
            r"\begin{document}",
            *(rf"\input{{{file}}}\clearpage" for file in files),
            r"\end{document}",
            "",
        ]
    )

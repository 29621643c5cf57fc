"""The HTML page, and the files that stand beside it."""

import base64
import dataclasses
import io
from collections.abc import Sequence
from importlib import metadata

import jinja2
import numpy as np
from PIL import Image

from cod_jax.fields import height_and_width
from cod_jax.report import formats
from cod_jax.report.drawing import Chart, Colours
from cod_jax.report.gallery import Gallery
from cod_jax.report.methods import Method
from cod_jax.report.table import Table
from cod_jax.report.text import printable, slug
from input_pipeline.names import unique_names

PAGE = "index.html"


@dataclasses.dataclass(frozen=True)
class Block:
    """A part of the page. `kind` names its macro in the template, and `name` its files."""

    kind: str
    name: str
    content: Table | Chart | Gallery
    heading: str = ""
    folded: bool = False


class Page:
    """Collects sections in order, and each block's files with them."""

    def __init__(self) -> None:
        self._sections: list[tuple[str, list[Block]]] = []
        self._files: dict[str, bytes] = {}

    def section(self, title: str) -> None:
        self._sections.append((title, []))

    def _add(self, kind: str, wanted: str, content: Table | Chart | Gallery, heading: str, folded: bool) -> str:
        """Returns the block's name, which is numbered if two datasets' names would give the same file."""
        taken = {block.name for _, blocks in self._sections for block in blocks if block.kind == kind}
        (name,) = unique_names([[slug(wanted)]], taken=taken)
        self._sections[-1][1].append(Block(kind, name, content, heading, folded))
        return name

    def table(self, name: str, table: Table, heading: str = "", folded: bool = False) -> None:
        name = self._add("table", name, table, heading, folded)
        texts = {"md": formats.markdown(table), "csv": formats.csv_file(table), "tex": formats.latex(table, name)}
        self._files |= {f"tables/{name}.{suffix}": text.encode() for suffix, text in texts.items()}

    def chart(self, name: str, chart: Chart, heading: str = "") -> None:
        self._files[f"figures/{self._add('chart', name, chart, heading, False)}.pdf"] = chart.pdf

    def gallery(self, name: str, gallery: Gallery, pdf: bytes, heading: str) -> None:
        self._files[f"figures/{self._add('gallery', name, gallery, heading, False)}.pdf"] = pdf

    def files(self, title: str, colours: Colours, datasets: int, notes: Sequence[str]) -> dict[str, bytes]:
        """Every file of the report, by its path within the folder."""
        environment = jinja2.Environment(
            loader=jinja2.PackageLoader(__package__, "templates"),
            autoescape=True,
            undefined=jinja2.StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        environment.filters |= {"picture": _picture, "svg": _svg, "printable": printable, "facts": _facts}
        html = environment.get_template("page.html").render(
            title=title,
            colours=colours,
            swatches={method.name: colour for method, colour in colours.items()},
            datasets=datasets,
            sections=[(heading, blocks) for heading, blocks in self._sections if blocks],
            notes=notes,
            version=metadata.version("cod-jax"),
        )
        document = formats.latex_document(name for name in self._files if name.endswith(".tex"))
        return {**self._files, "tables.tex": document.encode(), PAGE: html.encode(errors="backslashreplace")}


def _data_url(kind: str, content: bytes) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def _svg(content: bytes) -> str:
    return _data_url("svg+xml", content)


def _picture(pixels: np.ndarray) -> str:
    """Masks are kept exact. Photos and heat maps would be ten times larger so."""
    kind, file = "png" if pixels.ndim == 2 else "jpeg", io.BytesIO()
    Image.fromarray(np.ascontiguousarray(pixels)).save(file, kind, quality=85)
    return _data_url(kind, file.getvalue())


def _facts(method: Method) -> dict[str, str]:
    """What the page says of a method's origin. Only folders' names: the page gets passed around."""
    if not method.runs:
        trial = method.trials[0]
        return {"Kind": "a model with no run folder" if trial.model else "saved maps", "Scores": trial.place.name}
    run = method.runs[0]
    config = run.recipe.config
    height, width = height_and_width(config["image_size"])
    return {
        "Model": ", ".join(str(config[name]) for name in ("model.name", "model.backbone") if name in config),
        "Input": f"{width} \N{MULTIPLICATION SIGN} {height}",
        "Trained on": f"{run.training_images:,} images of {', '.join(run.training_sets)}",
        "Seeds" if len(method.runs) > 1 else "Seed": ", ".join(str(run.seed) for run in method.runs),
    }

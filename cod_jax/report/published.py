"""Scores that others have published, and whether ours may be set beside them."""

import dataclasses
import math
import re
import tomllib
from collections.abc import Sequence
from importlib import resources

from cod_jax.checking.benchmarks import OFFICIAL_COUNTS, TRAINING_SET
from cod_jax.report.methods import Benchmark
from input_pipeline.errors import UserError

STANDARD_TRAINING_IMAGES = OFFICIAL_COUNTS[TRAINING_SET]["train"]


@dataclasses.dataclass(frozen=True)
class PublishedRow:
    """`scores` is by the dataset's official name, then by metric."""

    method: str
    source: str
    remark: str
    scores: dict[str, dict[str, float]]


def published_rows(names: Sequence[str] = ()) -> list[PublishedRow]:
    """Those of these methods, in this order, or else all. Case and hyphens do not count, as papers differ in them."""

    def plain(name: str) -> str:
        return re.sub(r"[-_ ]", "", name).casefold()

    rows = {plain(row.method): row for row in _all_rows()}
    if unknown := [name for name in names if plain(name) not in rows]:
        known = ", ".join(row.method for row in rows.values())
        raise UserError(f"--published-rows: there is no row for {unknown[0]!r}.\nChoose among {known}.")
    return [rows[name] for name in dict.fromkeys(map(plain, names)) or rows]


def _all_rows() -> list[PublishedRow]:
    content = tomllib.loads(resources.files(__package__).joinpath("published.toml").read_text(encoding="utf-8"))

    def named(values: list[float]) -> dict[str, float]:
        return {name: value for name, value in zip(content["metrics"], values, strict=True) if not math.isnan(value)}

    return [
        PublishedRow(
            row["method"],
            row["source"],
            row.get("remark", ""),
            {dataset: named(values) for dataset, values in row["scores"].items()},
        )
        for row in content["rows"]
    ]


def official_name(benchmark: Benchmark) -> str:
    """`COD10K` for a dataset called `cod10k-test`. Empty for one that is no standard benchmark."""
    return next((word for word in re.findall(r"[A-Z0-9]+", benchmark.name.upper()) if word in OFFICIAL_COUNTS), "")


def obstacles(benchmark: Benchmark) -> list[str]:
    """Why published scores on this dataset are not comparable with ours. Empty if nothing says so."""
    reasons = []
    official = OFFICIAL_COUNTS[official_name(benchmark)]["test"]
    if len(benchmark.images) != official:
        reasons.append(f"they are over {official:,} test images, and ours over {len(benchmark.images):,}")
    others = [
        f"{method.name} was trained on {count:,} ({names})"
        for method in benchmark.methods
        for count, names in filter(None, [method.trials[0].training])
        if count != STANDARD_TRAINING_IMAGES or "synthetic" in names.split(", ")
    ]
    if others:
        standard = f"the standard {STANDARD_TRAINING_IMAGES:,} images of CAMO and COD10K"
        reasons.append(f"their protocol trains on {standard}, but {', '.join(others)}")
    return reasons

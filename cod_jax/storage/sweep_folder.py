"""A sweep's folder: a record of its variants and seeds, and a run folder for each pair of them."""

from collections.abc import Iterable
from pathlib import Path

from input_pipeline.errors import UserError
from input_pipeline.storage import read_json, write_json

SWEEP_RECORD = "sweep.json"


def sweep_run(folder: Path, variant: str, seed: int) -> Path:
    return folder / variant / f"seed{seed}"


def write_sweep(folder: Path, variants: Iterable[str], seeds: Iterable[int]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    write_json(folder / SWEEP_RECORD, {"variants": list(variants), "seeds": list(seeds)})


def read_sweep(folder: Path) -> list[tuple[str, int]]:
    """The variant and seed of each planned run."""
    file = folder / SWEEP_RECORD
    record = read_json(file)
    try:
        return [(str(variant), int(seed)) for variant in record["variants"] for seed in record["seeds"]]
    except (KeyError, TypeError, ValueError):
        raise UserError(f"{file} was not written by cod sweep, or is damaged.", file) from None

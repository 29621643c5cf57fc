"""What a run folder says of itself, and whether a sheet of scores is its own."""

import dataclasses
import os
from collections.abc import Hashable
from pathlib import Path

from cod_jax.metrics import ScoreSheet
from cod_jax.report.notes import Notes
from cod_jax.report.recipes import Recipe
from cod_jax.storage.identity import weights_of
from cod_jax.storage.run_folder import RunFolder
from input_pipeline.errors import UserError
from input_pipeline.folders import is_junk


@dataclasses.dataclass(eq=False)
class Run:
    """Runs of one `recipe` differ in nothing but their seed.

    Attributes:
        checkpoints: The digest of the weights at each step that it keeps. None if it is of format 1, or unreadable.
        began_in_format_1: Whether it can have scores that do not name their model's weights.
        sheets: The scores in its folder that are its own.
    """

    path: Path
    seed: int
    recipe: Recipe
    training_sets: list[str]
    training_images: int
    checkpoints: dict[int, str | None]
    began_in_format_1: bool
    history: list[dict[str, float]] = dataclasses.field(default_factory=list)
    sheets: list[ScoreSheet] = dataclasses.field(default_factory=list)

    @property
    def name(self) -> str:
        return self.path.parent.name if self.path.name == f"seed{self.seed}" else self.path.name

    @property
    def identity(self) -> Hashable:
        """Equal for copies of a run."""
        return frozenset(filter(None, self.checkpoints.values())) or os.path.realpath(self.path)

    def has_weights_of(self, sheet: ScoreSheet) -> bool:
        known = {*self.checkpoints.values(), *map(weights_in, self.sheets)}
        return (weights := weights_in(sheet)) is not None and weights in known

    def was_at(self, path: str) -> bool:
        places = [str(self.path), *(sheet.sources["model"] for sheet in self.sheets)]
        return os.path.realpath(path) in {os.path.realpath(place) for place in places}

    def may_have_made(self, sheet: ScoreSheet) -> bool:
        """Where format 1 leaves the weights unknown on either side: whether nothing else speaks against it."""
        step = sheet.sources.get("step", "")
        if weights_in(sheet):
            fits = step.isdecimal() and self.checkpoints.get(int(step), "") is None
        else:
            is_too_late = step.isdecimal() and int(step) > max(self.checkpoints, default=int(step))
            fits = self.began_in_format_1 and not is_too_late
        size = sheet.sources.get("training_images") or str(self.training_images)
        return fits and size == str(self.training_images) and not any(_contradict(sheet, own) for own in self.sheets)


def weights_in(sheet: ScoreSheet) -> str | None:
    return weights_of(sheet.origin.model) if sheet.origin else None


def _contradict(one: ScoreSheet, other: ScoreSheet) -> bool:
    """Whether two sheets were made in the same way, from the same step, and yet disagree."""
    return (
        all(one.sources.get(name) == other.sources.get(name) for name in ("step", "flip", "dataset"))
        and [row["object_area"] for row in one.rows] == [row["object_area"] for row in other.rows]
        and any(abs(a["mae"] - b["mae"]) > 0.01 for a, b in zip(one.rows, other.rows, strict=True))
    )


def read_run(path: Path, notes: Notes) -> Run:
    folder = RunFolder(path)
    record = folder.record()
    run = Run(
        folder.path,
        record["config"]["seed"],
        Recipe(record["config"], record["fingerprints"]),
        [str(name) for name in record["training_sets"]],
        record["training_images"],
        {step: _weights_at(folder, step) for step in folder.steps()},
        folder.began_in_format() == 1,
    )
    try:
        run.history = [{name: float(value) for name, value in row.items()} for row in folder.history()]
    except (AttributeError, OSError, TypeError, ValueError):
        notes.add(f"No training curves for {run.name}: {folder.history_file} cannot be read.", folder.history_file)
    run.sheets = _own_sheets(run, folder, notes)
    return run


def _weights_at(folder: RunFolder, step: int) -> str | None:
    try:
        return folder.weights_digest(step)
    except (KeyError, OSError, TypeError, ValueError):  # Loading the model will name the damage.
        return None


def _own_sheets(run: Run, folder: RunFolder, notes: Notes) -> list[ScoreSheet]:
    """`--save` can point there, so `scores/` may hold anything."""
    sheets = []
    for file in sorted(file for file in folder.scores.glob("*.json") if not is_junk(file.name)):
        try:
            sheet = ScoreSheet.load(file)
        except UserError as error:
            notes.add("Skipped a file.", cause=error)
            continue
        if "model" in sheet.sources and (sheet.by_training or run.has_weights_of(sheet) or run.may_have_made(sheet)):
            sheets.append(sheet)
        else:
            notes.add(f"{file} is not of a model that {run.name} holds. Name the file to have it reported.", file)
    return sheets

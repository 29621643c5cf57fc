"""From the paths on the command line to trials: each one model or one set of maps, with its score sheets."""

import dataclasses
import os
from collections.abc import Hashable, Iterator, Sequence
from pathlib import Path

from cod_jax.metrics import ScoreSheet
from cod_jax.report.notes import Notes
from cod_jax.report.runs import Run, read_run
from cod_jax.storage.run_folder import RunFolder
from cod_jax.storage.sweep_folder import SWEEP_RECORD, read_sweep, sweep_run
from input_pipeline.errors import UserError
from input_pipeline.folders import is_junk

_SEARCH_DEPTH = 2  # Enough for scores/METHOD/DATASET.json and runs/VARIANT/seed0.


@dataclasses.dataclass
class Trial:
    """One trained model, or one method's maps.

    Attributes:
        name: What it would like to be called.
        origin: Equal for trials of the very same weights or maps.
        family: Equal for trials that may be pooled as seeds of one method.
        place: Where its scores were found, which tells namesakes apart.
        model: What `load` takes to reopen it. Empty for maps.
        setting: How the model was scored, if not at its best checkpoint and unflipped. Settings never mix in a row.
        variant: Its name in a sweep. Two variants stay apart, even if they have come to the same weights.
        is_gone: Whether `model` now holds another model than the one that was scored.
    """

    name: str
    origin: Hashable
    family: object
    place: Path
    sheets: list[ScoreSheet]
    model: str = ""
    run: Run | None = None
    setting: str = ""
    variant: str = ""
    is_gone: bool = False

    @property
    def steps(self) -> set[str]:
        """The training steps of the weights that were scored, where the sheets say."""
        return {step for sheet in self.sheets if (step := sheet.sources.get("step"))}

    @property
    def training(self) -> tuple[int, str] | None:
        """The number of training images and their datasets' names, if its run or its sheets say."""
        if self.run:
            return self.run.training_images, ", ".join(self.run.training_sets)
        sources = self.sheets[0].sources
        count = sources.get("training_images", "")
        return (int(count), sources.get("training_sets", "")) if count.isdecimal() else None

    def sheet(self, dataset: str) -> ScoreSheet | None:
        return next((sheet for sheet in self.sheets if sheet.dataset == dataset), None)


def read_trials(paths: Sequence[Path], notes: Notes) -> list[Trial]:
    """The trials in runs, sweeps, score files and folders of them, in order. A run's may come in several parts."""
    reader = _Reader(notes)
    trials = []
    for path in paths:
        if not path.exists():
            raise UserError(f"{path} does not exist. Give a run folder, a sweep folder or a file of scores.", path)
        found = list(reader.read(path, _SEARCH_DEPTH))
        if not found:
            raise UserError(
                f"{path} holds no run and no file of scores.\n"
                "For a folder of predicted maps, first run `cod score PREDICTIONS MASKS --save=FILE`."
            )
        trials += found
    for trial in trials:  # First, so that the order of the inputs does not decide which runs are known.
        reader.runs_near(trial)
    return [part for trial in trials for part in _by_setting(reader.with_run(trial))]


def _by_setting(trial: Trial) -> list[Trial]:
    """A run's own folder may hold sheets of several settings and steps, as `--save` can point there."""
    groups: dict[tuple[str, str], list[ScoreSheet]] = {}
    for sheet in trial.sheets:
        groups.setdefault((_setting(sheet), sheet.sources.get("step", "")), []).append(sheet)
    parts = [dataclasses.replace(trial, sheets=sheets, setting=name) for (name, _), sheets in groups.items()]
    return parts or [trial]


def _setting(sheet: ScoreSheet) -> str:
    """By the checkpoint that was asked for, not its step: each seed is at its best at another one."""
    checkpoint = sheet.sources.get("checkpoint", "best")
    parts = [] if checkpoint == "best" else [f"step {checkpoint}" if checkpoint.isdecimal() else checkpoint]
    if sheet.origin:
        parts += sheet.origin.setting.split()
    elif sheet.sources.get("flip") == "true":
        parts.append("flip")
    return ", ".join(parts)


class _Reader:
    def __init__(self, notes: Notes) -> None:
        self._notes = notes
        self._runs: dict[str, Run] = {}  # By real path.

    def read(self, path: Path, depth: int) -> Iterator[Trial]:
        if not path.is_dir():
            yield _score_file(path)
        elif (path / SWEEP_RECORD).is_file():
            yield from self._sweep(path)
        elif RunFolder(path).record_file.is_file():
            yield _trial_of(self._run(path))
        else:
            for child in sorted(child for child in path.iterdir() if not is_junk(child.name)):
                if child.is_dir() and depth:
                    yield from self.read(child, depth - 1)
                elif child.suffix == ".json":
                    try:
                        yield _score_file(child)
                    except UserError as error:  # The user did not name this file, and may keep anything there.
                        self._notes.add("Skipped a file.", cause=error)

    def _sweep(self, folder: Path) -> Iterator[Trial]:
        for variant, seed in read_sweep(folder):
            path = sweep_run(folder, variant, seed)
            if RunFolder(path).record_file.is_file():
                run = self._run(path)
                family = (os.path.realpath(folder), variant, run.recipe)
                yield dataclasses.replace(_trial_of(run), name=variant, family=family, variant=variant)
            else:
                self._notes.add(f"{variant}, seed {seed}, has not been run: there is nothing at {path}.", path)

    def _run(self, path: Path) -> Run:
        real = os.path.realpath(path)
        if real not in self._runs:
            self._runs[real] = read_run(path, self._notes)
        return self._runs[real]

    def with_run(self, trial: Trial) -> Trial:
        """Scores that `cod evaluate` saved belong to their run, whether or not the user has named it too."""
        if trial.run or not trial.model:
            return trial
        (sheet,) = trial.sheets
        owner, at_path = self.runs_near(trial)
        runs = [run for run in self._runs.values() if run.has_weights_of(sheet)][:1]
        if not runs and owner and any(own.rows == sheet.rows for own in owner.sheets):
            runs = [owner]
        if not runs:
            runs = [run for run in self._runs.values() if run.was_at(trial.model) and run.may_have_made(sheet)]
        if len(runs) == 1:
            return dataclasses.replace(_trial_of(runs[0]), place=trial.place, sheets=trial.sheets)
        if runs:
            self._notes.add(f"{trial.place} does not say which of the runs that were at its path made it.", trial.place)
        elif at_path:
            self._notes.add(f"{trial.model} no longer holds the model of {trial.place}.", trial.model, trial.place)
        return dataclasses.replace(trial, is_gone=bool(runs or at_path))

    def runs_near(self, trial: Trial) -> tuple[Run | None, Run | None]:
        """For a model's file of scores, the run in whose folder it lies, and the run at the path that it names."""
        if trial.run or not trial.model:
            return None, None
        return self._run_at(trial, trial.place.parent.parent), self._run_at(trial, Path(trial.model))

    def _run_at(self, trial: Trial, path: Path) -> Run | None:
        try:
            return self._run(path) if RunFolder(path).record_file.is_file() else None
        except UserError as error:
            self._notes.add(f"No training details for {trial.name}.", path, cause=error)
            return None


def _trial_of(run: Run) -> Trial:
    return Trial(run.name, run.identity, run.recipe, run.path, run.sheets, str(run.path), run)


def _score_file(file: Path) -> Trial:
    sheet = ScoreSheet.load(file)
    name, model = sheet.method or file.stem, sheet.sources.get("model", "")
    origin: Hashable
    if model:
        origin = sheet.origin.model if sheet.origin else ("model at", model)
    else:
        origin = (name, sheet.sources.get("predicted_by") or _maps_pattern(sheet, file))
    return Trial(name, origin, origin, file, [sheet], model)


def _maps_pattern(sheet: ScoreSheet, file: Path) -> tuple[str, ...]:
    """The maps' path with the dataset's folder blanked, which is the same for all datasets of one method."""
    parts = list(Path(sheet.sources.get("predictions") or file).parts)
    named = [index for index, part in enumerate(parts) if sheet.dataset.casefold() in part.casefold()]
    parts[max(named, default=-1)] = "*"
    return tuple(parts)

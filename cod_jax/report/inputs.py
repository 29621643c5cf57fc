"""From the paths on the command line to trials: each one model or one set of maps, with its score sheets."""

import dataclasses
import os
from collections.abc import Hashable, Iterator, Sequence
from pathlib import Path

from cod_jax.metrics import ScoreSheet
from cod_jax.report.notes import Notes
from cod_jax.report.recipes import Recipe
from cod_jax.storage.run_folder import RunFolder
from input_pipeline.errors import UserError
from input_pipeline.folders import is_junk
from input_pipeline.layouts import SEPARATOR
from input_pipeline.storage import read_json

SWEEP_RECORD = "sweep.json"
_SEARCH_DEPTH = 2  # Enough for scores/METHOD/DATASET.json and runs/VARIANT/seed0.


@dataclasses.dataclass
class Run:
    """What a run folder says of itself. Runs of one `recipe` differ in nothing but their seed."""

    path: Path
    seed: int
    recipe: Recipe
    training_sets: list[str]
    training_images: int
    history: list[dict[str, float]]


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
    """

    name: str
    origin: Hashable
    family: object
    place: Path
    sheets: list[ScoreSheet]
    model: str = ""
    run: Run | None = None
    setting: str = ""

    @property
    def steps(self) -> set[str]:
        """The training steps of the weights that were scored, where the sheets say."""
        return {str(step) for sheet in self.sheets if (step := sheet.sources.get("step"))}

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


def sweep_run(sweep: Path, variant: str, seed: int) -> Path:
    return sweep / variant / f"seed{seed}"


def read_trials(paths: Sequence[Path], notes: Notes) -> list[Trial]:
    """The trials in runs, sweeps, score files and folders of them, in order. A run's may come in several parts."""
    reader = _Reader(notes)
    trials = []
    for path in paths:
        if not path.exists():
            raise UserError(f"{path} does not exist. Give a run folder, a sweep folder or a file of scores.")
        found = list(reader.read(path, _SEARCH_DEPTH))
        if not found:
            raise UserError(
                f"{path} holds no run and no file of scores.\n"
                "For a folder of predicted maps, first run `cod score PREDICTIONS MASKS --save=FILE`."
            )
        trials += found
    for sheet in (sheet for trial in trials for sheet in trial.sheets):
        notes.paths += [path for source in sheet.sources.values() for path in str(source).split(SEPARATOR)]
    return [part for trial in trials for part in _by_setting(reader.with_run(trial))]


def _by_setting(trial: Trial) -> list[Trial]:
    """A run's own folder may hold sheets of several settings, as `--save` can point there."""
    groups: dict[str, list[ScoreSheet]] = {}
    for sheet in trial.sheets:
        groups.setdefault(_setting(sheet), []).append(sheet)
    return [dataclasses.replace(trial, sheets=sheets, setting=name) for name, sheets in groups.items()] or [trial]


def _setting(sheet: ScoreSheet) -> str:
    """By the checkpoint that was asked for, not its step: each seed is at its best at another one."""
    checkpoint = str(sheet.sources.get("checkpoint", "best"))
    parts = [] if checkpoint == "best" else [f"step {checkpoint}" if checkpoint.isdecimal() else checkpoint]
    return ", ".join([*parts, "flip"] if sheet.sources.get("flip") == "true" else parts)


class _Reader:
    def __init__(self, notes: Notes) -> None:
        self._notes = notes
        self._runs: dict[str, Trial] = {}  # By the real path of each place where the run is, or once was.

    def read(self, path: Path, depth: int) -> Iterator[Trial]:
        self._notes.paths.append(str(path))
        if not path.is_dir():
            yield self._score_file(path)
        elif (path / SWEEP_RECORD).is_file():
            yield from self._sweep(path)
        elif RunFolder(path).record_file.is_file():
            yield self._run(path)
        else:
            for child in sorted(child for child in path.iterdir() if not is_junk(child.name)):
                if child.is_dir() and depth:
                    yield from self.read(child, depth - 1)
                elif child.suffix == ".json":
                    try:
                        yield self._score_file(child)
                    except UserError as error:  # The user did not name this file, and may keep anything there.
                        self._notes.add(f"Skipped a file. {error}")

    def _sweep(self, folder: Path) -> Iterator[Trial]:
        record = read_json(folder / SWEEP_RECORD)
        try:
            planned = [(str(variant), int(seed)) for variant in record["variants"] for seed in record["seeds"]]
        except (KeyError, TypeError, ValueError):
            raise UserError(f"{folder / SWEEP_RECORD} was not written by cod sweep, or is damaged.") from None
        for variant, seed in planned:
            path = sweep_run(folder, variant, seed)
            if RunFolder(path).record_file.is_file():
                trial = self._run(path)
                trial.name, trial.family = variant, (os.path.realpath(folder), variant, trial.run and trial.run.recipe)
                yield trial
            else:
                self._notes.add(f"{variant}, seed {seed}, has not been run: there is nothing at {path}.")

    def _run(self, path: Path) -> Trial:
        real = os.path.realpath(path)
        if real not in self._runs:
            folder = RunFolder(path)
            run = self._read_run(folder)
            sheets = [ScoreSheet.load(file) for file in sorted(folder.scores.glob("*.json")) if not is_junk(file.name)]
            sheets = [sheet for sheet in sheets if "model" in sheet.sources]
            name = path.parent.name if path.name == f"seed{run.seed}" else path.name
            self._runs[real] = Trial(name, real, run.recipe, path, sheets, os.path.abspath(path), run)
            for sheet in sheets:  # Scores that were saved elsewhere know a moved run by its former path.
                if not os.path.exists(former := sheet.sources["model"]):
                    self._runs.setdefault(os.path.realpath(former), self._runs[real])
        return self._runs[real]

    def _read_run(self, folder: RunFolder) -> Run:
        try:
            record = folder.record()
            config = dict(record["config"])
            recipe = Recipe(config, record["fingerprints"])
            sets, images = [str(name) for name in record["training_sets"]], int(record["training_images"])
            run = Run(folder.path, int(config["seed"]), recipe, sets, images, [])
        except UserError:
            raise
        except (KeyError, TypeError, ValueError):
            raise UserError(f"{folder.record_file} was not written by cod train, or is damaged.") from None
        try:
            run.history = [{name: float(value) for name, value in row.items()} for row in folder.history()]
        except (AttributeError, OSError, TypeError, ValueError):
            self._notes.add(f"No training curves for {folder.path.name}: {folder.history_file} cannot be read.")
        return run

    def _score_file(self, file: Path) -> Trial:
        sheet = ScoreSheet.load(file)
        sheet.sources = {role: str(source) for role, source in sheet.sources.items()}
        name, model = sheet.method or file.stem, sheet.sources.get("model", "")
        owner = RunFolder(file.parent.parent)
        if model and file.parent == owner.scores and owner.record_file.is_file():
            model = str(owner.path)
        origin = model or (name, _maps_pattern(sheet, file))
        return Trial(name, origin, origin, file, [sheet], model)

    def with_run(self, trial: Trial) -> Trial:
        """Scores that `cod evaluate` saved belong to their run, whether or not the user has named it too."""
        if trial.run or not trial.model:
            return trial
        try:
            if os.path.realpath(trial.model) in self._runs or RunFolder(Path(trial.model)).record_file.is_file():
                return dataclasses.replace(self._run(Path(trial.model)), place=trial.place, sheets=trial.sheets)
        except UserError as error:
            self._notes.add(f"No training details for {trial.name}. {error}")
        return trial


def _maps_pattern(sheet: ScoreSheet, file: Path) -> tuple[str, ...]:
    """The maps' path with the dataset's folder blanked, which is the same for all datasets of one method."""
    parts = list(Path(sheet.sources.get("predictions") or file).parts)
    named = [index for index, part in enumerate(parts) if sheet.dataset.casefold() in part.casefold()]
    parts[max(named, default=-1)] = "*"
    return tuple(parts)

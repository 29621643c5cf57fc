"""From trials to the rows of a table. Identity comes from weights, configs and masks, and never from a name alone."""

import dataclasses
import functools
import re
from collections.abc import Mapping, Sequence

from cod_jax.metrics import ScoreSheet
from cod_jax.metrics.sheet import Row
from cod_jax.report.datasets import ImageId, name_datasets, rows_by_image
from cod_jax.report.inputs import Trial
from cod_jax.report.notes import Notes
from cod_jax.report.runs import Run
from cod_jax.report.text import printable
from input_pipeline.errors import UserError
from input_pipeline.names import unique_names


@dataclasses.dataclass(eq=False)
class Method:
    """One row of the tables: a trial, or several that differ only in their seed."""

    name: str
    trials: list[Trial]

    @property
    def runs(self) -> list[Run]:
        return [trial.run for trial in self.trials if trial.run]

    def sheets(self, dataset: str) -> list[ScoreSheet]:
        """One for each seed that was scored on the dataset."""
        return [sheet for trial in self.trials if (sheet := trial.sheet(dataset))]


@dataclasses.dataclass(eq=False)
class Benchmark:
    """A dataset, with the methods that were scored on it."""

    name: str
    methods: list[Method]

    @functools.cached_property
    def rows(self) -> dict[Method, list[dict[ImageId, Row]]]:
        """Each method's per-image scores, seed by seed."""
        return {method: [rows_by_image(sheet) for sheet in method.sheets(self.name)] for method in self.methods}

    @functools.cached_property
    def images(self) -> list[ImageId]:
        """The largest set of images that any method was scored on."""
        return max((sorted(rows) for seeds in self.rows.values() for rows in seeds), key=len)

    def shared_images(self, *methods: Method) -> list[ImageId]:
        """The images that every seed of these methods was scored on."""
        return sorted(set.intersection(*(set(rows) for method in methods for rows in self.rows[method])))

    def is_complete(self, method: Method) -> bool:
        return all(rows.keys() == set(self.images) for rows in self.rows[method])


def gather(
    trials: Sequence[Trial], notes: Notes, rename: Mapping[str, str] | None = None
) -> tuple[list[Method], list[Benchmark]]:
    """The methods in the order given, and the datasets with the most methods first, each under a name of its own."""
    datasets = name_datasets(trials, notes)
    methods = _pool(_join_parts(trials))
    _name_methods(methods)
    _rename(methods, rename or {})
    for method in methods:
        for trial in method.trials:
            if not trial.sheets:
                notes.add(
                    f"{trial.place} has no scores for {method.name}. Let its training finish, or add those of "
                    f"`cod evaluate --model={trial.place} DATASET --save=DIR`.",
                    trial.place,
                )
    benchmarks = [Benchmark(name, [method for method in methods if method.sheets(name)]) for name in datasets]
    return methods, sorted(benchmarks, key=lambda benchmark: -len(benchmark.methods))


def find_method(name: str, methods: Sequence[Method], rename: Mapping[str, str]) -> Method:
    """The baseline, by the name that is shown, or else by the one that it had before `rename`."""
    shown = name if any(method.name == name for method in methods) else printable(rename.get(name, name))
    return _named(shown, methods, f"--baseline={name}")


def _named(name: str, methods: Sequence[Method], option: str) -> Method:
    for method in methods:
        if method.name == name:
            return method
    raise UserError(f"{option} names no method. Choose one of: {', '.join(m.name for m in methods)}.")


def _rename(methods: Sequence[Method], names: Mapping[str, str]) -> None:
    """All at once, so that two methods may swap names."""
    renamed = {_named(old, methods, f"--rename {old}"): printable(new) for old, new in names.items()}
    for method, name in renamed.items():
        method.name = name
    for name in renamed.values():
        if not name.strip() or sum(method.name == name for method in methods) > 1:
            raise UserError(f"--rename must leave each method a name of its own, which {name!r} is not.")


def _join_parts(parts: Sequence[Trial]) -> list[Trial]:
    """Joins the score files of one model or set of maps.

    One model can have several results: with --flip, from another checkpoint, or from before it was trained further.
    They stay apart, and the files of one folder stay together.
    """
    by_folder = _joined(parts, same_folder=True)
    return _joined(by_folder, same_folder=False)


def _joined(parts: Sequence[Trial], same_folder: bool) -> list[Trial]:
    trials: list[Trial] = []
    for part in parts:
        for trial in trials:
            near = not same_folder or trial.place.parent == part.place.parent
            clash = any((own := trial.sheet(sheet.dataset)) and own.rows != sheet.rows for sheet in part.sheets)
            alike = trial.setting == part.setting and len(trial.steps | part.steps) <= 1
            same = trial.origin == part.origin and len({trial.variant, part.variant} - {""}) <= 1
            if near and same and alike and not clash:
                trial.sheets += [sheet for sheet in part.sheets if not trial.sheet(sheet.dataset)]
                break
        else:
            trials.append(dataclasses.replace(part, sheets=list(part.sheets)))
    return trials


def _pool(trials: Sequence[Trial]) -> list[Method]:
    """A seed that comes twice is no further evidence, so it starts a method of its own."""
    methods: list[Method] = []
    for trial in trials:
        for method in methods:
            if trial.run and (method.trials[0].family, method.trials[0].setting) == (trial.family, trial.setting):
                seeds = [run.seed for run in method.runs]
                if seeds and trial.run.seed not in seeds:
                    method.trials.append(trial)
                    break
        else:
            methods.append(Method("", [trial]))
    return methods


def _name_methods(methods: Sequence[Method]) -> None:
    names = [printable(_wanted_name(method)) for method in methods]
    choices = []
    for method, name in zip(methods, names, strict=True):
        others = [other for other, same in zip(methods, names, strict=True) if same == name and other != method]
        choices.append([name, _with_place(name, method, others)] if others else [name])
    for method, name in zip(methods, unique_names(choices, "{} ({})"), strict=True):
        method.name = name


def _wanted_name(method: Method) -> str:
    name, setting = _pooled_name([trial.name for trial in method.trials]), method.trials[0].setting
    return f"{name} ({setting})" if setting else name


def _pooled_name(names: Sequence[str]) -> str:
    """`me2f` for `me2f_seed0` and `me2f_seed1`."""
    if len(set(names)) == 1:
        return names[0]
    return re.sub(r"[-_. ]+(seed|s)?[-_=]?\d+$", "", names[0]) or names[0]


def _with_place(name: str, method: Method, namesakes: Sequence[Method]) -> str:
    """Adds the last part of the method's path that none of its namesakes' paths has."""
    trial = method.trials[0]
    dull = {part for other in namesakes for part in other.trials[0].place.parts}
    dull |= {name, *(f"{sheet.dataset}.json" for sheet in trial.sheets)}
    telling = [part for part in trial.place.parts if part not in dull]
    return f"{name} ({printable(telling[-1].removesuffix('.json'))})" if telling else name

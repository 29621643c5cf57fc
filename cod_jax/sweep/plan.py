"""A sweep: each variant of a config, trained with each seed. docs/sweeps.md describes the launch file and folder."""

import functools
import os
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
from ml_collections import ConfigDict

from cod_jax.config import flat_fields, from_saved, launch_file, load_config, resolved
from cod_jax.report.inputs import read_trials
from cod_jax.report.methods import gather
from cod_jax.report.notes import Notes
from cod_jax.report.score_tables import main_table
from cod_jax.report.table import Table
from cod_jax.storage.run_folder import RunFolder
from cod_jax.storage.sweep_folder import SWEEP_RECORD, sweep_run, write_sweep
from cod_jax.sweep.runs import SweepRun
from cod_jax.training import distributed
from cod_jax.training.devices import check_batch_size
from cod_jax.training.learner import Learner
from cod_jax.training.splits import TrainingData
from input_pipeline.datasets import open_datasets
from input_pipeline.errors import UserError, log
from input_pipeline.folders import is_junk
from input_pipeline.paths import writable_path
from input_pipeline.storage import cache_key

_SHAPE = '{"variants": {name: {field: value}}, "seeds": [0, 1, 2]}'


class Sweep:
    """Everything is checked on construction, and nothing is written before `write_record`.

    Args:
        source: A preset or launch file that defines `get_config()` and `get_sweep()`.
        overrides: Fields for every run. They win over a variant's own.
        seeds: In place of the launch file's.
        overwrite: Lets runs start afresh where they cannot resume, and `folder` hold other files.
        devices: How many each run will have. By default, all of this process's.
    """

    def __init__(
        self,
        source: str,
        folder: str | os.PathLike[str],
        overrides: Mapping[str, Any],
        seeds: Sequence[int] | None = None,
        overwrite: bool = False,
        devices: int | None = None,
    ) -> None:
        self.folder = writable_path(folder, "--workdir")
        self.variants, self.seeds = _read_plan(source, seeds)
        _check_folder(self.folder, overwrite)
        configs = _variant_configs(source, self.variants, overrides)
        data, fingerprints = functools.cache(TrainingData), functools.cache(_fingerprints)
        self.runs = [
            SweepRun(
                variant,
                source,
                from_saved(flat_fields(config) | {"seed": seed}),
                RunFolder(sweep_run(self.folder, variant, seed)),
                fingerprints(data(config.data.train, config.data.val), config.data.test),
                overwrite,
            )
            for variant, config in configs.items()
            for seed in self.seeds
        ]
        for run in self.runs:
            run.check_resumable(data(run.config.data.train, run.config.data.val))
        for variant in dict.fromkeys(run.variant for run in self.unfinished()):
            try:
                check_batch_size(configs[variant], devices or jax.device_count())
                Learner(configs[variant]).rehearse()
            except UserError as error:
                raise UserError(f"{source}, variant {variant}: {error}") from None

    def unfinished(self, job: int = 0, jobs: int = 1) -> list[SweepRun]:
        """Finished runs count in the sharing out, so that jobs agree on it whenever they start."""
        return [run for run in self.runs[job::jobs] if not run.is_finished()]

    def write_record(self) -> None:
        write_sweep(self.folder, self.variants, self.seeds)
        # They have not been checked against this config, so they may not be pooled with its runs.
        found = {record.parent for record in self.folder.glob("*/seed*/run.json")}
        if others := sorted(found - {run.folder.path for run in self.runs}):
            names = ", ".join(path.relative_to(self.folder).as_posix() for path in others)
            log.warning("Note: these runs are kept, but are not in this sweep's table or report: %s.", names)

    def table(self) -> Table:
        """Each variant's mean and spread over seeds: the first table of `cod report`, less the models' costs."""
        notes = Notes()
        methods, benchmarks = gather(read_trials([self.folder], notes), notes)
        return main_table(methods, benchmarks, {})


def _read_plan(source: str, seeds: Sequence[int] | None) -> tuple[dict[str, Mapping[str, Any]], list[int]]:
    defined = launch_file(source)
    if "get_sweep" not in defined:
        raise UserError(f"{source} is no sweep. It must define get_sweep(), which returns {_SHAPE}.")
    plan = defined["get_sweep"]()
    variants = plan.get("variants") if isinstance(plan, Mapping) and set(plan) <= {"variants", "seeds"} else None
    if not variants or not isinstance(variants, Mapping) or not all(isinstance(v, Mapping) for v in variants.values()):
        raise UserError(f"get_sweep() of {source} must return {_SHAPE}.")
    for name in variants:
        if not _is_folder_name(name):
            raise UserError(f"{source}: the variant {name!r} cannot name a folder. Use a name such as 'no_edges'.")
    if twins := [name for name, uses in Counter(name.casefold() for name in variants).items() if uses > 1]:
        raise UserError(f"{source}: two variants called {twins[0]} differ only in case. Rename one.")

    origin, chosen = (f"The seeds of {source}", plan.get("seeds")) if seeds is None else ("--seeds", seeds)
    are_numbers = isinstance(chosen, Sequence) and all(type(seed) is int and seed >= 0 for seed in chosen)
    if not are_numbers or not chosen or len(set(chosen)) < len(chosen):
        raise UserError(f"{origin} must be a list of different whole numbers, 0 or more, not {chosen!r}.")
    return dict(variants), list(chosen)


def _is_folder_name(name: object) -> bool:
    if not isinstance(name, str) or not name.strip() or not name.isprintable() or len(os.fsencode(name)) > 255:
        return False
    return not (is_junk(name) or name.casefold() == SWEEP_RECORD or "/" in name or "\\" in name)


def _check_folder(folder: Path, overwrite: bool) -> None:
    # One listing, as another job may be writing the record just now.
    names = [path.name for path in folder.glob("*") if not is_junk(path.name)]
    if folder.is_file() or (names and SWEEP_RECORD not in names and not overwrite):
        raise UserError(f"{folder} holds other files, and is no sweep folder. Choose a new --workdir.")


def _variant_configs(
    source: str, variants: Mapping[str, Mapping[str, Any]], overrides: Mapping[str, Any]
) -> dict[str, ConfigDict]:
    if any("seed" in fields for fields in (overrides, *variants.values())):
        raise UserError("A sweep sets each run's seed itself. List the seeds in get_sweep(), or give --seeds=0,1,2.")
    load_config(source, overrides)  # So that a mistake on the command line is not blamed on a variant.
    configs = {}
    for variant, fields in variants.items():
        try:
            config = configs[variant] = resolved(load_config(source, {**fields, **overrides}))
        except UserError as error:
            raise UserError(f"{source}, variant {variant}: {error}") from None
        if distributed.is_asked_for(config.distributed):
            raise UserError("Each run of a sweep has one host. Leave distributed.* unset, and use --job and --jobs.")
    for field in overrides:
        if losers := [variant for variant, fields in variants.items() if field in fields]:
            log.warning("Note: --config.%s replaces the value that %s would have set.", field, ", ".join(losers))
    return configs


def _fingerprints(data: TrainingData, test: str) -> dict[str, str]:
    if not (test_sets := open_datasets(test, "test")):
        raise UserError("A sweep's table holds test scores. Name the test data with --config.data.test=DATASET.")
    return data.fingerprints | {"data.test": cache_key(data.check_apart(test_sets))}

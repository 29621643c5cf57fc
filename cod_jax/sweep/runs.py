"""A sweep's runs, and training them one after another."""

import dataclasses
from collections.abc import Mapping, Sequence

from ml_collections import ConfigDict

from cod_jax.config import flat_fields, result_fields
from cod_jax.storage.run_folder import RunFolder
from cod_jax.training.splits import TrainingData
from input_pipeline.errors import UserError, log
from input_pipeline.storage import cache_key

_RECEIPT = ".finished"


@dataclasses.dataclass(frozen=True, eq=False)
class SweepRun:
    """One variant with one seed.

    Attributes:
        source: The preset or launch file, whose own networks, backbones and losses the config may name.
        fingerprints: Those of its training, validation and test data.
        overwrite: Whether it may start afresh in a folder that holds another run.
    """

    variant: str
    source: str
    config: ConfigDict
    folder: RunFolder
    fingerprints: Mapping[str, str]
    overwrite: bool

    @property
    def name(self) -> str:
        return f"{self.variant}, seed {self.config.seed}"

    def _receipt(self) -> str:
        """Changes with anything that could leave `train` work to do, which `train` takes seconds to find out."""
        scores = sorted(file.name for file in self.folder.scores.glob("*.json"))
        return cache_key(result_fields(flat_fields(self.config)), self.fingerprints, self.folder.steps(), scores)

    def is_finished(self) -> bool:
        file = self.folder.path / _RECEIPT
        return file.is_file() and file.read_bytes() == self._receipt().encode()

    def mark_finished(self) -> None:
        (self.folder.path / _RECEIPT).write_text(self._receipt())

    def check_resumable(self, data: TrainingData) -> None:
        self.folder.check_path()
        self.folder.resume_step(flat_fields(self.config), data.fingerprints_for(self.folder), self.overwrite)


def train_in_turn(runs: Sequence[SweepRun]) -> None:
    """In this process. A run that fails, as one that diverges does, stays unfinished and does not stop the rest."""
    from cod_jax.training.launch import train  # Loads Orbax, which a finished sweep does without.
    from cod_jax.training.stopping import Interrupted

    for number, run in enumerate(runs, 1):
        log.info("Run %d of %d: %s.", number, len(runs), run.name)
        try:
            train(run.config, run.folder.path, overwrite=run.overwrite)
        except Interrupted:
            raise
        except UserError as error:
            log.error("cod: %s: %s", run.name, error)
        else:
            run.mark_finished()

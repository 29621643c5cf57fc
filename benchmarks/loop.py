"""Times a real training run, with its input, logging, validation and checkpoints, beside its bare step.

python -m benchmarks.loop --config=me2f --config.data.train=FOLDER --workdir=NEW_FOLDER
"""

import argparse
import time
from collections.abc import Iterable
from itertools import chain
from typing import Any
from unittest import mock

import jax

import cod_jax
from cod_jax.config import parse_overrides
from cod_jax.training import fitting
from cod_jax.training.loop import Loop, to_devices
from cod_jax.training.state import TrainState
from input_pipeline.batch_type import Batch

BARE_SECONDS = 10


class TimedLoop(Loop):
    """Compiles first, so that both rates are steady ones."""

    def run(self, state: TrainState, batches: Iterable[Batch]) -> None:
        batches = iter(batches)
        first = next(batches)
        batch, size = to_devices(first, self.mesh), len(first["image"])
        started = time.perf_counter()
        scratch = self.take(jax.device_put(jax.device_get(state), state.step.sharding), batch, 2)
        if self.validation:
            self.validation(state)
        print(f"Compiling: {time.perf_counter() - started:.0f} s", flush=True)
        scratch, before = self.bare_rate(scratch, batch)
        started = time.perf_counter()
        super().run(state, chain([first], batches))
        seconds = time.perf_counter() - started
        bare = size * (before + self.bare_rate(scratch, batch)[1]) / 2  # On both sides, as a machine's speed drifts.
        real = size * len(self.plan.steps) / seconds
        print(
            f"Bare step: {bare:.2f} images/s. Loop: {real:.2f} images/s for {seconds:.0f} s, {real / bare:.1%} of it."
        )

    def take(self, state: TrainState, batch: Batch, count: int) -> Any:
        for _ in range(count):
            state, _ = self.train_step(state, batch)
        return jax.block_until_ready(state)

    def bare_rate(self, state: TrainState, batch: Batch) -> tuple[TrainState, float]:
        count = 2
        while True:
            started = time.perf_counter()
            state = self.take(state, batch, count)
            if (seconds := time.perf_counter() - started) > BARE_SECONDS / 2:
                return state, count / seconds
            count *= 2


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--config", required=True)
    parser.add_argument("--workdir", required=True)
    arguments, overrides = parser.parse_known_args()
    with mock.patch.object(fitting, "Loop", TimedLoop):
        print(cod_jax.train(cod_jax.load_config(arguments.config, parse_overrides(overrides)), arguments.workdir))


if __name__ == "__main__":
    main()

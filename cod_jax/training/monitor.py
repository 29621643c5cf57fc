"""What a run reports: the progress bar, TensorBoard and the history file."""

import collections
import statistics
import time
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol

from rich.progress import Progress as Bar

from cod_jax.storage.run_folder import RunFolder
from cod_jax.training.distributed import is_primary
from input_pipeline.errors import log
from input_pipeline.tf_data import import_tensorflow

SCORES = ("loss", "accuracy", "dice")


class Writer(Protocol):
    """The part of clu's `MetricWriter` that training uses."""

    def write_scalars(self, step: int, scalars: Mapping[str, float]) -> None: ...

    def flush(self) -> None: ...

    def close(self) -> None: ...


def tensorboard_writer(run: Path) -> Writer:
    import_tensorflow()
    from clu import metric_writers

    return metric_writers.SummaryWriter(str(run / "tensorboard")) if is_primary() else metric_writers.MultiWriter([])


def scores_of(scalars: Mapping[str, Any], kinds: Sequence[str] = SCORES) -> dict[str, float]:
    """A step's scalars of these kinds. A name is a kind, or a kind and a part, such as "loss/edge_dice"."""
    return {name: float(value) for name, value in scalars.items() if name.partition("/")[0] in kinds}


def _average(rows: Iterable[Mapping[str, float]]) -> dict[str, float]:
    values = collections.defaultdict(list)
    for row in rows:
        for name, value in row.items():
            values[name].append(value)
    return {name: statistics.fmean(column) for name, column in values.items()}


class Monitor:
    """Takes each step's scalars and each epoch's scores. Only the primary process writes."""

    def __init__(self, run: RunFolder, writer: Writer, bar: Bar, steps: range, batch_size: int, log_every: int) -> None:
        self._run, self._writer, self._bar = run, writer, bar
        self._total, self._batch_size, self._log_every = steps.stop, batch_size, log_every
        # Rows past the checkpoint belong to steps that are about to be taken again.
        self._history = [row for row in run.history() if row["step"] <= steps.start]
        self._times: collections.deque[float] = collections.deque(maxlen=log_every + 1)
        self._recent: collections.deque[dict[str, float]] = collections.deque(maxlen=log_every)
        self._task = bar.add_task("Compiling", total=steps.stop, completed=steps.start, visible=is_primary())

    def _write(self, step: int, scalars: Mapping[str, float]) -> None:
        self._history.append({"step": step, **scalars})
        self._writer.write_scalars(step, scalars)

    def step(self, step: int, scalars: Mapping[str, Any]) -> None:
        now = time.monotonic()
        self._times.append(now)
        # Rates are averaged too: one sampled every `log_every` steps could meet a cycle at the same point each time.
        self._recent.append(scores_of(scalars, ["loss", "rate"]))
        speed = (len(self._times) - 1) * self._batch_size / max(now - self._times[0], 1e-9)
        loss = statistics.fmean(row["loss"] for row in self._recent)
        self._bar.update(self._task, completed=step, description=f"Training, loss {loss:.4f}, {speed:.1f} images/s")
        if step % self._log_every == 0 or step == self._total:
            self._write(step, {**_average(self._recent), "images_per_second": speed})

    def epoch(
        self, step: int, epoch: float, rows: Sequence[Mapping[str, float]], val: Mapping[str, float] | None
    ) -> None:
        parts = {"train": _average(rows), **({"val": val} if val else {})}
        self._write(step, {"epoch": epoch, **{f"{part}/{n}": v for part in parts for n, v in parts[part].items()}})
        texts = [f"{part} " + ", ".join(f"{name} {parts[part][name]:.4f}" for name in SCORES) for part in parts]
        if is_primary():
            log.info("Epoch %.4g, step %d/%d: %s", epoch, step, self._total, "; ".join(texts))

    def flush(self) -> None:
        if is_primary():
            self._run.write_history(self._history)
            self._writer.flush()

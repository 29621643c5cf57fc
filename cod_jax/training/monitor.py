"""What a run reports: the progress bar, TensorBoard and the history file."""

import collections
import time
from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import jax
import numpy as np
from clu import metrics
from rich.progress import Progress as Bar

from cod_jax.storage.run_folder import RunFolder
from cod_jax.training.distributed import is_primary
from input_pipeline.errors import log
from input_pipeline.storage import write_json
from input_pipeline.tf_data import import_tensorflow

SCORES = ("loss", "accuracy", "dice")
_LINE_SECONDS = 60

_Averages = metrics.Collection.create(**{name: metrics.Average.from_output(name) for name in SCORES})


class Writer(Protocol):
    """The part of clu's `MetricWriter` that training uses."""

    def write_scalars(self, step: int, scalars: Mapping[str, float]) -> None: ...

    def flush(self) -> None: ...

    def close(self) -> None: ...


def tensorboard_writer(run: RunFolder) -> Writer:
    import_tensorflow()
    from clu import metric_writers

    return (
        metric_writers.SummaryWriter(str(run.path / "tensorboard")) if is_primary() else metric_writers.MultiWriter([])
    )


def average(values: Mapping[str, Any]) -> dict[str, float]:
    """The mean of each score's values. On the CPU, so as not to queue behind training steps."""
    with jax.default_device(jax.local_devices(backend="cpu")[0]):
        means = _Averages.single_from_model_output(**{name: np.asarray(values[name]) for name in SCORES}).compute()
    return {name: float(means[name]) for name in SCORES}


class Monitor:
    """Takes each step's scalars and each epoch's scores. Only the primary process writes."""

    def __init__(self, run: RunFolder, writer: Writer, bar: Bar, steps: range, batch_size: int, log_every: int) -> None:
        self._run, self._writer, self._bar = run, writer, bar
        self._total, self._batch_size, self._log_every = steps.stop, batch_size, log_every
        # Rows past the checkpoint belong to steps that are about to be taken again.
        self._history = [row for row in run.history() if row["step"] <= steps.start]
        self._recent: collections.deque[tuple[float, float]] = collections.deque(maxlen=log_every + 1)
        self._task = bar.add_task("Compiling", total=steps.stop, completed=steps.start, visible=is_primary())
        self._last_line = time.monotonic()

    def _write(self, step: int, scalars: Mapping[str, float]) -> None:
        self._history.append({"step": step, **scalars})
        self._writer.write_scalars(step, scalars)

    def step(self, step: int, scalars: Mapping[str, Any]) -> None:
        now = time.monotonic()
        self._recent.append((now, float(scalars["loss"])))
        loss = float(np.mean([loss for _, loss in self._recent][-self._log_every :]))
        speed = (len(self._recent) - 1) * self._batch_size / max(now - self._recent[0][0], 1e-9)
        status = f"loss {loss:.4f}, {speed:.1f} images/s"
        self._bar.update(self._task, completed=step, description=status)
        if step % self._log_every == 0 or step == self._total:
            rates = {name: float(value) for name, value in scalars.items() if name.startswith("rate/")}
            self._write(step, {"loss": loss, "images_per_second": speed, **rates})
        if self._bar.disable and speed and now - self._last_line > _LINE_SECONDS:
            minutes = (self._total - step) * self._batch_size / speed / 60
            self._say(f"Step {step}/{self._total}: {status}, {minutes:.0f} min left")

    def epoch(
        self, step: int, epoch: float, rows: Sequence[Mapping[str, float]], val: Mapping[str, float] | None
    ) -> None:
        parts = {
            "train": average({name: [row[name] for row in rows] for name in SCORES}),
            **({"val": val} if val else {}),
        }
        self._write(step, {"epoch": epoch, **{f"{part}/{n}": v for part in parts for n, v in parts[part].items()}})
        texts = [f"{part} " + ", ".join(f"{n} {v:.4f}" for n, v in scores.items()) for part, scores in parts.items()]
        self._say(f"Epoch {epoch:.4g}, step {step}/{self._total}: {'; '.join(texts)}")

    def _say(self, line: str) -> None:
        self._last_line = time.monotonic()
        if is_primary():
            log.info("%s", line)

    def flush(self) -> None:
        if is_primary():
            write_json(self._run.history_file, self._history)
            self._writer.flush()

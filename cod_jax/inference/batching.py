"""Gathering the inputs of many photos into batches of one shape, so that a network is compiled once.

Each photo has a thread of its own, which asks for logits as often as it likes and waits for them.
"""

import contextlib
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future

import numpy as np

Logits = dict[str, np.ndarray]
"""Float32 maps at the size of the network's input: "mask", and "edge" if it was asked for."""

BATCHES_IN_FLIGHT = 2  # One is sent while the other runs, so the device never waits for the host.


class Batcher:
    """Runs `forward`, from `size` stacked inputs to their stacked logits, on whichever waiting thread is free."""

    def __init__(self, forward: Callable[[np.ndarray], Logits], size: int) -> None:
        self._forward, self._size = forward, size
        self._changed = threading.Condition()
        self._queue: deque[tuple[np.ndarray, Future[Logits]]] = deque()
        self._working = 0  # Threads that may yet add to the queue.
        self._running = 0
        self._failure: BaseException | None = None

    @contextlib.contextmanager
    def working(self) -> Iterator[None]:
        """Encloses all the work on one photo. A batch that is not full waits for such work."""
        self._count_working(1)
        try:
            yield
        finally:
            self._count_working(-1)

    def logits(self, inputs: Sequence[np.ndarray]) -> list[Logits]:
        """The logits of each of any number of preprocessed inputs. Call it within `working`."""
        results: list[Future[Logits]] = [Future() for _ in inputs]
        with self._changed:
            self._queue.extend(zip(inputs, results, strict=True))
            self._count_working(-1)
        try:
            while batch := self._next_batch(results):
                self._run(batch)
        finally:
            self._count_working(1)
        return [result.result() for result in results]

    def _count_working(self, change: int) -> None:
        with self._changed:
            self._working += change
            self._wake_a_runner()

    def _can_run(self) -> bool:
        if len(self._queue) >= self._size:
            return self._running < BATCHES_IN_FLIGHT
        return bool(self._queue) and not self._working and not self._running

    def _wake_a_runner(self) -> None:
        if self._can_run():
            self._changed.notify()

    def _next_batch(self, own: list[Future[Logits]]) -> list[tuple[np.ndarray, Future[Logits]]]:
        """Waits for a batch to run, or returns none once this thread's own results are in."""
        with self._changed:
            while not all(result.done() for result in own):
                if self._can_run():
                    self._running += 1
                    return [self._queue.popleft() for _ in range(min(self._size, len(self._queue)))]
                self._changed.wait()
            return []

    def _run(self, batch: list[tuple[np.ndarray, Future[Logits]]]) -> None:
        try:
            if self._failure:  # A network that cannot be traced would take seconds to say so again.
                raise self._failure
            logits = self._forward(np.stack([batch[min(row, len(batch) - 1)][0] for row in range(self._size)]))
            for row, (_, result) in enumerate(batch):
                result.set_result({name: values[row] for name, values in logits.items()})
        except BaseException as error:  # It is raised again on each thread that waits for this batch.
            self._failure = error
            for _, result in batch:
                result.set_exception(error)
        with self._changed:
            self._running -= 1
            self._changed.notify_all()

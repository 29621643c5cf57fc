"""Ordered work on threads, with memory bounded in bytes. Pillow, OpenCV and NumPy release the GIL."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")

MAX_WORKERS = 16
BYTE_BUDGET = 2**30


def worker_count() -> int:
    """The cores this process may use, which under a job scheduler is fewer than the machine has."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cores, MAX_WORKERS)


def thread_map(
    function: Callable[[T], R], items: Iterable[T], bytes_of: Callable[[T], int] = lambda item: 0, waiting: int = 0
) -> Iterator[R]:
    """Like `map`, on all cores. Unlike `Executor.map`, it runs only a few items ahead of its consumer.

    Args:
        function: The work on one item.
        items: Read one at a time, on the consumer's thread.
        bytes_of: The most memory that the work on an item takes. Items that are begun and not yet handed on stay
            within `BYTE_BUDGET` together, and one that is larger runs alone. The budget is this call's own, so do
            all of an item's large work in one `function`, and not in a chain of maps.
        waiting: Further threads, for work that spends its time waiting, as for a device.
    """
    workers = worker_count()
    pending: deque[tuple[Future[R], int]] = deque()
    pool = ThreadPoolExecutor(workers + waiting)
    try:
        for item in items:
            needed = bytes_of(item)
            while pending and needed + sum(held for _, held in pending) > BYTE_BUDGET:
                yield pending.popleft()[0].result()
            pending.append((pool.submit(function, item), needed))
            if len(pending) > 2 * workers + waiting:
                yield pending.popleft()[0].result()
        while pending:
            yield pending.popleft()[0].result()
    finally:
        pool.shutdown(cancel_futures=True)

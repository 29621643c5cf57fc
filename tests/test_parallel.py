"""Work on threads keeps its order, and its memory within the budget."""

import threading

import pytest

from input_pipeline import parallel
from input_pipeline.parallel import BYTE_BUDGET, thread_map


@pytest.mark.parametrize("cores", [1, 16])
def test_items_in_flight_fit_the_budget_and_a_larger_one_runs_alone(cores, monkeypatch):
    monkeypatch.setattr(parallel, "worker_count", lambda: cores)
    sizes = [int(share * BYTE_BUDGET) for share in (0.3, 0.3, 0.3, 0.3, 2, 0.1, 0.8, 0.2, 0.5) * 5]
    in_flight, seen, lock = set(), [], threading.Lock()

    def work(index):
        with lock:
            in_flight.add(index)
            seen.append([sizes[other] for other in in_flight])
        return index

    for expected, index in enumerate(thread_map(work, range(len(sizes)), sizes.__getitem__)):
        assert index == expected
        with lock:
            in_flight.remove(index)
    assert len(seen) == len(sizes) and all(sum(held) <= BYTE_BUDGET or len(held) == 1 for held in seen)


def test_items_that_fit_run_together(monkeypatch):
    monkeypatch.setattr(parallel, "worker_count", lambda: 2)
    together = threading.Barrier(4, timeout=60)
    turns = thread_map(lambda _: together.wait(), range(4), lambda _: BYTE_BUDGET // 4, waiting=2)
    assert sorted(turns) == [0, 1, 2, 3]

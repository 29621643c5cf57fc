"""Photos that a run is judged on though it has seen them, or resized, re-encoded or mirrored copies of them."""

import itertools
from collections.abc import Sequence

from cod_jax.checking.trained_on import find_trained_on, record_of
from cod_jax.training.photos import Surveyed
from input_pipeline.errors import log

_LISTED = 20


def report_leaks(
    judged: Sequence[Surveyed], role: str, seen: Sequence[Surveyed], seen_role: str
) -> list[dict[str, str]]:
    """Counts and names, for each dataset, the `judged` photos that repeat a `seen` one. Returns them all."""
    if not judged or not seen:
        return []
    found = find_trained_on(record_of(known.thumbnail for known in seen), [known.thumbnail for known in judged])
    pairs = [(judged[copy].photo, seen[original].photo) for copy, original in found.items()]
    for dataset, group in itertools.groupby(pairs, lambda pair: pair[0].dataset):
        lines = [f"  {copy.name} = {original.name}" for copy, original in group]
        more = [f"  and {len(lines) - _LISTED:,} more, which run.json lists"] if len(lines) > _LISTED else []
        total = sum(known.photo.dataset is dataset for known in judged)
        log.warning(
            "%d of the %d %s photos of %s repeat %s photos, which flatters their scores:\n%s",
            *(len(lines), total, role, dataset.name, seen_role, "\n".join(lines[:_LISTED] + more)),
        )
    return [
        {"photo": copy.name, "role": role, "repeats": original.name, "repeats_role": seen_role}
        for copy, original in pairs
    ]

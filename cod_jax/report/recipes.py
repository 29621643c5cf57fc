"""Whether two runs differ in nothing but their seed."""

import contextlib
import dataclasses
from typing import Any

from input_pipeline.errors import UserError

# Fields with no bearing on the weights. The training data is compared by its fingerprint instead, so it may move.
_INCIDENTAL = ("seed", "checkpoint_every", "log_every", "save_examples", "data.train", "data.val", "data.test")


@dataclasses.dataclass(frozen=True, eq=False)
class Recipe:
    config: dict[str, Any]
    fingerprints: dict[str, Any]

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Recipe) or self.fingerprints != other.fingerprints:
            return False
        ours, theirs = _decisive(self.config), _decisive(other.config)
        if ours.keys() != theirs.keys() and all(ours[name] == theirs[name] for name in ours.keys() & theirs.keys()):
            from cod_jax.config import flat_fields, from_saved  # It loads JAX, to know the defaults of newer fields.

            with contextlib.suppress(UserError):  # The model's package is not installed.
                ours, theirs = (_decisive(flat_fields(from_saved(fields))) for fields in (ours, theirs))
        return ours == theirs


def _decisive(config: dict[str, Any]) -> dict[str, Any]:
    return {name: v for name, v in config.items() if name not in _INCIDENTAL and not name.startswith("distributed.")}

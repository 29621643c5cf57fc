"""Whether two runs differ in nothing but their seed."""

import contextlib
import dataclasses
from typing import Any

from cod_jax.fields import result_fields
from input_pipeline.errors import UserError


@dataclasses.dataclass(frozen=True, eq=False)
class Recipe:
    config: dict[str, Any]
    fingerprints: dict[str, Any]

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Recipe) or self.fingerprints != other.fingerprints:
            return False
        ours, theirs = _decisive(self.config), _decisive(other.config)
        if ours["model.name"] == theirs["model.name"] and ours.keys() != theirs.keys():
            from cod_jax.config import flat_fields, from_saved  # It loads JAX, to know the defaults of newer fields.

            with contextlib.suppress(UserError):  # The model's package is not installed.
                ours, theirs = (_decisive(flat_fields(from_saved(fields))) for fields in (self.config, other.config))
        return ours == theirs


def _decisive(config: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in result_fields(config).items() if name != "seed"}

"""Setting a config's fields by their dotted names, from Python or from the command line.

`ml_collections.config_flags` does not serve here. It reads a dataset's path as a Python literal, so that the folder
2024_10 becomes the number 202410, and it takes `--config.data.train FOLDER` to set the field to True.
"""

import difflib
import json
import operator
import os
from collections.abc import Mapping, Sequence
from typing import Any

from ml_collections import ConfigDict

from cod_jax.config.values import flat_fields
from cod_jax.fields import height_and_width
from input_pipeline.errors import UserError

_BOOLEANS = {"true": True, "1": True, "false": False, "0": False}
_NEAR = 0.75


def override(config: ConfigDict, overrides: Mapping[str, Any]) -> ConfigDict:
    """Sets fields in place. A string is parsed as its field's type."""
    fields = flat_fields(config)
    for name, value in overrides.items():
        if name not in fields:
            raise UserError(f"The config has no field {name}. {_suggestion(name, list(fields))}")
        if name == "image_size":
            height, width = height_and_width(value)
            config.image_size = height if height == width else (height, width)
            continue
        kind = type(fields[name])
        try:
            if isinstance(value, str) and kind in (bool, int, float):
                value = _BOOLEANS[value.lower()] if kind is bool else kind(value)
            elif isinstance(value, str) and kind is list:
                value = _sequence(value, like=operator.attrgetter(name)(config))
            config.update_from_flattened_dict({name: os.fspath(value) if isinstance(value, os.PathLike) else value})
        except (KeyError, TypeError, ValueError):
            raise UserError(f"{name} must be of type {kind.__name__}, like {fields[name]!r}, not {value!r}.") from None
    return config


def _sequence(text: str, like: Sequence[Any]) -> Sequence[Any]:
    """A JSON list, as the list or tuple that the field holds."""
    if not isinstance(items := json.loads(text), list):
        raise TypeError
    return tuple(items) if isinstance(like, tuple) else items


def _suggestion(name: str, names: list[str]) -> str:
    """A field is near if its last part is, since a shared section's name would make any two look alike."""
    by_leaf: dict[str, list[str]] = {}
    for known in names:
        by_leaf.setdefault(known.rpartition(".")[2], []).append(known)
    for leaf in difflib.get_close_matches(name.rpartition(".")[2], by_leaf, n=1, cutoff=_NEAR):
        return f"Did you mean {difflib.get_close_matches(name, by_leaf[leaf], n=1, cutoff=0)[0]}?"
    return "cod train --show lists the fields."


def parse_overrides(arguments: Sequence[str]) -> dict[str, str]:
    """`--config.FIELD=VALUE` and `--config.FIELD VALUE`, by field. A field with no value is set to true."""
    overrides, rest = {}, list(arguments)
    while rest:
        flag, equals, value = rest.pop(0).partition("=")
        if not flag.startswith("--config."):
            raise UserError(f"Unknown argument {flag}. Set a config field with --config.FIELD=VALUE.")
        if not equals:
            value = rest.pop(0) if rest and not rest[0].startswith("--") else "true"
        overrides[flag.removeprefix("--config.")] = value
    return overrides

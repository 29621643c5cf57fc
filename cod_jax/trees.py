"""Nested variables and their flat, named form."""

import hashlib
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from input_pipeline.parallel import thread_map

Tree = dict[str, Any]


def flatten(tree: Mapping[str, Any]) -> dict[str, Any]:
    return flatten_dict(tree, sep="/")


def unflatten(flat: Mapping[str, Any]) -> Tree:
    return unflatten_dict(dict(flat), sep="/")


def merge(*trees: Mapping[str, Any]) -> Tree:
    """Joins trees leaf by leaf; a later tree wins."""
    return unflatten({name: leaf for tree in trees for name, leaf in flatten(tree).items()})


def select(tree: Mapping[str, Any], keep: Callable[[tuple[str, ...]], bool]) -> Tree:
    """The leaves whose path `keep` accepts."""
    return unflatten_dict({path: leaf for path, leaf in flatten_dict(tree).items() if keep(path)})


def fingerprint(weights: Mapping[str, Any]) -> str:
    """A hash of flat weights' names and values, whatever file they came from."""

    def digest(name: str) -> bytes:
        return name.encode() + hashlib.sha256(np.ascontiguousarray(weights[name]).data).digest()

    return hashlib.sha256(b"".join(thread_map(digest, sorted(weights)))).hexdigest()


def misfits(found: Mapping[str, Any], expected: Mapping[str, Any]) -> list[str]:
    """The names that only one of two flat trees has, or whose shapes differ."""
    shared = found.keys() & expected.keys()
    return sorted((found.keys() ^ expected.keys()) | {n for n in shared if found[n].shape != expected[n].shape})

"""Many small arrays as a few flat buffers.

ME2FNet has some 500 parameters. One by one, the optimiser takes a kernel launch for each, and the host hands 1,800
arrays to every step.
"""

import dataclasses
import itertools
import math
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np

from cod_jax import trees
from cod_jax.layers.target import kernel_order
from cod_jax.trees import Tree

Buffers = dict[str, Any]


@dataclasses.dataclass(frozen=True)
class _Slot:
    name: str
    shape: tuple[int, ...]
    order: tuple[int, ...]


@dataclasses.dataclass(frozen=True)
class Packing:
    """Where each array of a tree lies. It packs and unpacks NumPy arrays on the host, and traced ones in a step."""

    buffers: tuple[tuple[str, tuple[_Slot, ...]], ...]

    @classmethod
    def of(cls, tree: Tree, buffer_of: Callable[[str, Any], str]) -> "Packing":
        """`buffer_of(flat name, array)` names each array's buffer. One that is named for its array keeps its shape."""
        slots: dict[str, list[_Slot]] = {}
        for name, leaf in sorted(trees.flatten(tree).items()):
            slots.setdefault(buffer_of(name, leaf), []).append(_Slot(name, leaf.shape, kernel_order(leaf.ndim)))
        return cls(tuple((buffer, tuple(members)) for buffer, members in slots.items()))

    def pack(self, tree: Mapping[str, Any]) -> Buffers:
        flat, packed = trees.flatten(tree), {}
        for buffer, slots in self.buffers:
            if buffer in flat:
                packed[buffer] = flat[buffer]
                continue
            parts = [flat[slot.name].transpose(slot.order).ravel() for slot in slots]
            on_host = all(isinstance(part, np.ndarray) for part in parts)
            packed[buffer] = np.concatenate(parts) if on_host else jax.lax.concatenate(parts, 0)
        return packed

    def unpack(self, packed: Mapping[str, Any]) -> Tree:
        """The arrays of the buffers that are given."""
        flat = {}
        for buffer, slots in self.buffers:
            if buffer not in packed:
                continue
            if buffer == slots[0].name:
                flat[buffer] = packed[buffer]
                continue
            for slot, end in zip(slots, itertools.accumulate(math.prod(slot.shape) for slot in slots), strict=True):
                stored = packed[buffer][end - math.prod(slot.shape) : end].reshape([slot.shape[i] for i in slot.order])
                flat[slot.name] = stored.transpose(np.argsort(slot.order).tolist())
        return trees.unflatten(flat)

    def only(self, buffer: str) -> "Packing":
        """That buffer's part of the packing, which is empty if there is no such buffer."""
        return Packing(tuple(entry for entry in self.buffers if entry[0] == buffer))

    def names(self) -> list[str]:
        return [slot.name for _, slots in self.buffers for slot in slots]

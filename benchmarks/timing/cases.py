"""What can be timed. It imports neither framework, so that each side's process loads only its own."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

DINOV2_FIELDS: dict[str, Any] = {
    "backbone": "dinov2_base",
    "width": 24,
    "neck_zoom": 2,
    "neck_subpatch": True,
    "outline_width": 16,
    "freeze": "backbone",
}
"""The shipped model's network."""
SIZES = {"me2f": 416, "camo_unet": 256, "me2f_dinov2": 448}
BATCH = 16
SIDES = ("ours", "plain", "tuned")


@dataclasses.dataclass(frozen=True)
class Case:
    """`batch` is per device."""

    model: str
    mode: str
    batch: int
    size: int

    @classmethod
    def parse(cls, text: str) -> "Case":
        match text.split(":"):
            case [model, "train" | "infer" as mode, *numbers] if model in SIZES and len(numbers) <= 2:
                return cls(model, mode, *map(int, numbers), *(BATCH, SIZES[model])[len(numbers) :])
        raise ValueError(text)

    def __str__(self) -> str:
        return f"{self.model}:{self.mode}:{self.batch}:{self.size}"

    @property
    def image_shape(self) -> tuple[int, int, int]:
        return (self.size, self.size, 1 if self.model == "camo_unet" else 3)

    def random_batch(self, devices: int = 1) -> dict[str, np.ndarray]:
        rng, count = np.random.default_rng(0), self.batch * devices
        mask, edge = 255 * rng.integers(0, 2, (2, count, self.size, self.size), np.uint8)
        return {"image": rng.integers(0, 256, (count, *self.image_shape), np.uint8), "mask": mask, "edge": edge}

    def varied_batch(self) -> dict[str, np.ndarray]:
        """For comparing results. Noise alone pools to the same values in every image, which BatchNorm would blow up."""
        batch = self.random_batch()
        batch["image"] //= np.arange(1, self.batch + 1, dtype=np.uint8)[:, None, None, None]
        return batch


@dataclasses.dataclass(frozen=True)
class Side:
    """One of `SIDES`, with extra environment variables. It is written `KIND[@LABEL][:NAME=VALUE;NAME=VALUE...]`."""

    kind: str
    label: str
    environment: dict[str, str]
    devices: int = 1

    @classmethod
    def parse(cls, text: str) -> "Side":
        name, _, settings = text.partition(":")
        kind, _, label = name.partition("@")
        if kind not in SIDES:
            raise ValueError(text)
        return cls(kind, name if label else text, dict(pair.split("=", 1) for pair in settings.split(";") if pair))


@dataclasses.dataclass(frozen=True)
class Workload:
    """A side's step, ready to run.

    Attributes:
        run: Takes this many steps, and returns when the device has finished them.
        details: The device, versions and precision.
        device_bytes: The accelerator memory that the steps need, leaving out the search for kernels.
        hlo: The optimised program, on our side.
    """

    run: Callable[[int], None]
    details: dict[str, str]
    device_bytes: Callable[[], int]
    hlo: Callable[[], str] = str

"""What the input pipeline hands to a training step. It has a file of its own, as the step runs without OpenCV."""

from typing import Any, NotRequired, TypedDict


class Batch(TypedDict):
    """NumPy arrays on the host, and JAX arrays on a device.

    Attributes:
        image: uint8 (N, H, W, C).
        mask, edge: uint8 (N, H, W) coverage, from 0 to 255.
        features: A frozen encoder's float16 maps, if they are cached.
    """

    image: Any
    mask: Any
    edge: Any
    features: NotRequired[tuple[Any, ...]]

"""Edge maps, derived from masks at the training size so that they do not depend on a photo's resolution."""

import cv2
import numpy as np


def edge_map(mask: np.ndarray, width: int) -> np.ndarray:
    """A uint8 mask -> a 0/255 band of `width` pixels along its outline. An odd pixel falls outside the object."""
    binary = cv2.threshold(mask, 127, 255, cv2.THRESH_BINARY)[1]
    outer, inner = (np.ones((2 * radius + 1,) * 2, np.uint8) for radius in (width - width // 2, width // 2))
    return cv2.subtract(cv2.dilate(binary, outer), cv2.erode(binary, inner))

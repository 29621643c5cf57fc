"""The names and types that every layer of the package passes around."""

import numpy as np

Path = tuple[str, ...]
"""The way to a module or a parameter, such as ("backbone", "stem0", "kernel")."""
Weights = dict[str, np.ndarray]
"""Variables by flat name, such as "params/backbone/stem0/kernel"."""
BACKBONE = "backbone"
"""The name of the backbone's module in a network."""

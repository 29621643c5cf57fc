"""One file for each measure of a prediction against a mask that holds an object. A new file here is a new metric.

A file defines `METRICS`, a `Metric` for each key that it adds, and `measure(prediction, mask, histograms)`, which
returns a finite float for each of them. mae.py is the shortest example.
"""

import dataclasses


@dataclasses.dataclass(frozen=True)
class Metric:
    """`peak_of` names a curve: the metric is then the averaged curve's maximum, and one image has no such score."""

    label: str
    lower_is_better: bool = False
    peak_of: str = ""

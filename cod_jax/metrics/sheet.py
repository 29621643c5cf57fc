"""A dataset's scores: gathered image by image, summarised, and saved as one JSON file."""

import json
import math
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from cod_jax.metrics.histograms import LEVELS
from cod_jax.metrics.image import ImageScores
from cod_jax.metrics.thresholds import CURVES
from input_pipeline.errors import UserError, log
from input_pipeline.storage import replacing

FORMAT = "cod-jax scores"
VERSION = 1

NOTABLE_AREA = 0.001
"""An empty image is a false positive when this share of it, or more, has an unstretched probability of 0.5 or more."""

METRICS = (
    *("s_measure", "weighted_f", "mae"),
    *("mean_e", "max_e", "adaptive_e", "mean_f", "max_f", "adaptive_f"),
    *("accuracy", "precision", "recall", "specificity", "dice", "iou", "f2", "mean_dice", "mean_iou"),
)
_MAXIMA = {"max_e": "e", "max_f": "f"}  # Peaks of the averaged curves, so one image has no such score.
IMAGE_METRICS = tuple(name for name in METRICS if name not in _MAXIMA)

Summary = dict[str, Any]
Row = dict[str, Any]


class ScoreSheet:
    """The scores of one method on one dataset. Add to it from one thread.

    Attributes:
        rows: for each image with an object, its `key`, `object_area`, `predicted_area` and `IMAGE_METRICS`.
        empty_rows: for each image with an empty mask, its `key` and `predicted_area`.
        resized: how many predictions came at another size than their masks.
        sources: where the maps came from, for a report to find them again.
    """

    def __init__(self, method: str = "", dataset: str = "", sources: Mapping[str, str] | None = None) -> None:
        self.method = method
        self.dataset = dataset
        self.sources = dict(sources or {})
        self.rows: list[Row] = []
        self.empty_rows: list[Row] = []
        self.resized = 0
        self._resizing_noted = False
        self._curve_sums = np.zeros((len(CURVES), LEVELS))

    def add(self, key: str, image_scores: ImageScores) -> None:
        """Counts one image. `key` names it, as its file's stem does."""
        row = {"key": str(key), "predicted_area": image_scores.predicted_area}
        self.resized += image_scores.resized
        if image_scores.curves is None:
            self.empty_rows.append(row)
        else:
            self.rows.append({**row, "object_area": image_scores.object_area, **image_scores.scores})
            self._curve_sums += image_scores.curves

    def curves(self) -> dict[str, list[float]]:
        """`precision`, `recall`, `f` and `e` at thresholds 0 to 255, averaged; empty if no image has an object."""
        return dict(zip(CURVES, (self._curve_sums / len(self.rows)).tolist(), strict=True)) if self.rows else {}

    def summary(self) -> Summary:
        """The dataset's scores as plain numbers, with None for an average over no images."""
        self._note_resizing()
        summary: Summary = {"images": len(self.rows), **dict.fromkeys(METRICS)}
        if self.rows:
            curves = self.curves()
            summary |= {name: max(curves[curve]) for name, curve in _MAXIMA.items()}
            summary |= {name: math.fsum(row[name] for row in self.rows) / len(self.rows) for name in IMAGE_METRICS}
        alarms = [row["predicted_area"] >= NOTABLE_AREA for row in self.empty_rows]
        summary["empty_images"] = len(alarms)
        summary["false_positive_rate"] = sum(alarms) / len(alarms) if alarms else None
        return summary

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the sheet as JSON. A reader sees the old file or the new one, never a part."""
        content = {
            "format": FORMAT,
            "version": VERSION,
            "method": self.method,
            "dataset": self.dataset,
            "sources": self.sources,
            "resized": self.resized,
            "summary": self.summary(),
            "curves": self.curves(),
            "rows": self.rows,
            "empty_rows": self.empty_rows,
        }
        path = Path(path)
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with replacing(path) as temporary:
                temporary.write_text(json.dumps(content, allow_nan=False) + "\n", encoding="utf-8")
        except OSError as error:
            raise UserError(f"Cannot write {path}: {error.strerror or error}. Choose another place.") from error

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "ScoreSheet":
        """Reads a file that `save` wrote."""
        try:
            content = json.loads(Path(path).read_bytes())
            if content["format"] != FORMAT:
                raise KeyError("format")
            if content["version"] != VERSION:
                raise UserError(
                    f"{path} has format version {content['version']}, and this cod-jax reads version {VERSION}. "
                    "Upgrade cod-jax, or score the predictions again."
                )
            return cls._from_content(content)
        except UserError:
            raise
        except OSError as error:
            raise UserError(f"Cannot read {path}: {error.strerror or error}.") from error
        except (KeyError, TypeError, ValueError) as error:
            raise UserError(f"{path} is not a file of scores, or is damaged. `cod score --save` writes one.") from error

    @classmethod
    def _from_content(cls, content: dict[str, Any]) -> "ScoreSheet":
        sheet = cls(str(content["method"]), str(content["dataset"]), content["sources"])
        sheet.rows = [_row(row, "object_area", *IMAGE_METRICS) for row in content["rows"]]
        sheet.empty_rows = [_row(row) for row in content["empty_rows"]]
        sheet.resized, sheet._resizing_noted = int(content["resized"]), True
        if sheet.rows:
            sheet._curve_sums += np.array([content["curves"][name] for name in CURVES], float) * len(sheet.rows)
        if not np.isfinite(sheet._curve_sums).all():
            raise ValueError("A curve is not finite.")
        return sheet

    def _note_resizing(self) -> None:
        if self.resized and not self._resizing_noted:
            self._resizing_noted = True
            total = len(self.rows) + len(self.empty_rows)
            where = f" in {self.dataset}" if self.dataset else ""
            log.warning(f"Note: resized {self.resized} of {total} predictions{where} to their masks' size, in memory.")


def _row(saved: Row, *columns: str) -> Row:
    numbers = {name: float(saved[name]) for name in ("predicted_area", *columns)}
    if not all(map(math.isfinite, numbers.values())):
        raise ValueError("A score is not finite.")
    return {"key": str(saved["key"]), **numbers}

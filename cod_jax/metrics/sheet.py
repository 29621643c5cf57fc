"""A dataset's scores: gathered image by image, and summarised."""

import dataclasses
import math
import os
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from cod_jax.metrics.catalogue import CATALOGUE, IMAGE_METRICS
from cod_jax.metrics.histograms import LEVELS
from cod_jax.metrics.image import ImageScores
from cod_jax.metrics.thresholds import CURVES
from cod_jax.storage import sheets
from cod_jax.storage.replacing import Origin
from input_pipeline.errors import log

NOTABLE_AREA = 0.001
"""An empty image is a false positive when this share of it, or more, has an unstretched probability of 0.5 or more."""

Summary = dict[str, Any]
Row = dict[str, Any]


class ScoreSheet:
    """The scores of one method on one dataset. Add to it from one thread.

    Attributes:
        rows: for each image with an object, its `key`, `object_area`, `predicted_area` and `IMAGE_METRICS`.
        empty_rows: for each image with an empty mask, its `key` and `predicted_area`.
        mask_ids: a checksum of the mask of each of `rows`. Empty if the saved file had none.
        resized: how many predictions came at another size than their masks.
        sources: where the maps came from, for a report to find them again.
        origin: the identities of the model and the dataset, where they are known.
        by_training: whether it was read from a file that a run saved as its final scores.
    """

    def __init__(
        self,
        method: str = "",
        dataset: str = "",
        sources: Mapping[str, str] | None = None,
        origin: Origin | None = None,
    ) -> None:
        self.method = method
        self.dataset = dataset
        self.sources = dict(sources or {})
        self.origin = origin
        self.rows: list[Row] = []
        self.mask_ids: list[str] = []
        self.empty_rows: list[Row] = []
        self.resized = 0
        self.by_training = False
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
            self.mask_ids.append(image_scores.mask_id)
            self._curve_sums += image_scores.curves

    def curves(self) -> dict[str, list[float]]:
        """`precision`, `recall`, `f` and `e` at thresholds 0 to 255, averaged; empty if no image has an object."""
        return dict(zip(CURVES, (self._curve_sums / len(self.rows)).tolist(), strict=True)) if self.rows else {}

    def summary(self) -> Summary:
        """The dataset's scores as plain numbers. None is an average over no images, or a metric newer than the file."""
        self._note_resizing()
        summary: Summary = {"images": len(self.rows), **dict.fromkeys(CATALOGUE)}
        if self.rows:
            curves = self.curves()
            summary |= {key: max(curves[metric.peak_of]) for key, metric in CATALOGUE.items() if metric.peak_of}
            known = (key for key in IMAGE_METRICS if key in self.rows[0])
            summary |= {key: math.fsum(row[key] for row in self.rows) / len(self.rows) for key in known}
        alarms = [row["predicted_area"] >= NOTABLE_AREA for row in self.empty_rows]
        summary["empty_images"] = len(alarms)
        summary["false_positive_rate"] = sum(alarms) / len(alarms) if alarms else None
        return summary

    def content(self) -> sheets.Content:
        """What a saved file holds."""
        return {
            "method": self.method,
            "dataset": self.dataset,
            "sources": self.sources,
            "origin": self.origin and dataclasses.asdict(self.origin),
            "resized": self.resized,
            "summary": self.summary(),
            "curves": self.curves(),
            "rows": self.rows,
            "empty_rows": self.empty_rows,
            "mask_ids": self.mask_ids,
        }

    def save(self, path: str | os.PathLike[str], overwrite: bool = False) -> None:
        """Writes the sheet as JSON. Without `overwrite`, it replaces only an unedited file of the same results."""
        sheets.write_sheet(path, self.content(), overwrite)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "ScoreSheet":
        """Reads a file that `save` wrote."""
        content = sheets.read_sheet(path)
        try:
            return cls._from_content(content)
        except (KeyError, TypeError, ValueError) as error:
            raise sheets.damaged(path) from error

    @classmethod
    def _from_content(cls, content: sheets.Content) -> "ScoreSheet":
        sources = {role: str(source) for role, source in dict(content["sources"]).items()}
        sheet = cls(str(content["method"]), str(content["dataset"]), sources, sheets.origin_of(content))
        sheet.by_training = bool(content.get(sheets.BY_TRAINING))
        # A file may be older than a metric, but none is older than these.
        saved = {"s_measure", "weighted_f", "mean_e", "mae"}.union(*content["rows"])
        columns = ["object_area", *(key for key in IMAGE_METRICS if key in saved)]
        sheet.rows = [_row(row, columns) for row in content["rows"]]
        if len(mask_ids := content.get("mask_ids", [])) == len(sheet.rows):
            sheet.mask_ids = list(map(str, mask_ids))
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


def _row(saved: Row, columns: Iterable[str] = ()) -> Row:
    numbers = {name: float(saved[name]) for name in ("predicted_area", *columns)}
    if not all(map(math.isfinite, numbers.values())):
        raise ValueError("A score is not finite.")
    return {"key": str(saved["key"]), **numbers}

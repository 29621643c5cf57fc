"""Which sheets were scored on one dataset. Content decides, and a name only where the sheets say too little."""

import dataclasses
from collections.abc import Sequence

from cod_jax.metrics import ScoreSheet
from cod_jax.metrics.sheet import Row
from cod_jax.report.inputs import Trial
from cod_jax.report.notes import Notes
from cod_jax.report.text import printable
from input_pipeline.names import unique_names

ImageId = tuple[str, float]
"""An image's key and its object's area, which every saved sheet has."""


def rows_by_image(sheet: ScoreSheet) -> dict[ImageId, Row]:
    return {(row["key"], round(row["object_area"], 9)): row for row in sheet.rows}


@dataclasses.dataclass
class _Dataset:
    """What a sheet tells of its dataset. `content` digests photos and masks, which only `cod evaluate` reads."""

    name: str
    images: set[ImageId]
    masks: set[tuple[str, str]]
    content: str
    scored_by: list[object]

    @classmethod
    def of(cls, sheet: ScoreSheet, trial: Trial) -> "_Dataset":
        masks = set(zip((row["key"] for row in sheet.rows), sheet.mask_ids, strict=False))
        content = sheet.origin.input if sheet.origin else ""
        return cls(printable(sheet.dataset) or "dataset", set(rows_by_image(sheet)), masks, content, [trial.origin])

    def likeness(self, other: "_Dataset") -> int:
        """How good the evidence is that both are one dataset, or parts of one. 0 if they are not."""
        same_images = self.images == other.images
        if self.content and other.content and same_images:
            return 3 * (self.content == other.content)  # The same masks may belong to other photos.
        ours, theirs = (self.masks, other.masks) if self.masks and other.masks else (self.images, other.images)
        if self.name.casefold() == other.name.casefold():
            return 2 * (2 * len(ours.intersection(theirs)) >= min(len(ours), len(theirs)))
        return bool(self.masks) and self.masks == other.masks and other.scored_by[0] not in self.scored_by


def name_datasets(trials: Sequence[Trial], notes: Notes) -> list[str]:
    """Renames the sheets' datasets so that one name means one set of images, or parts of it."""
    known: dict[str, _Dataset] = {}
    owners = {sheet: trial for trial in trials for sheet in trial.sheets}
    for sheet, trial in owners.items():
        found = _Dataset.of(sheet, trial)
        likeness = {name: dataset.likeness(found) for name, dataset in known.items()}
        if any(likeness.values()):
            sheet.dataset = max(likeness, key=likeness.__getitem__)
            dataset = known[sheet.dataset]
            dataset.scored_by += found.scored_by
            if dataset.images == found.images:
                dataset.masks, dataset.content = dataset.masks or found.masks, dataset.content or found.content
            if dataset.name.casefold() != found.name.casefold():
                notes.add(f"{found.name} holds the same images as {sheet.dataset}, and is shown under that name.")
        else:
            (sheet.dataset,) = unique_names([[found.name]], "{} ({})", taken=known)
            known[sheet.dataset] = found
            if sheet.dataset != found.name:
                notes.add(
                    f"Two datasets called {found.name} hold different images, so one is shown as {sheet.dataset}."
                )
    return list(known)

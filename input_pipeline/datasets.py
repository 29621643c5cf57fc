"""From a DATASET string to datasets. Importing this loads neither TensorFlow, TFDS nor JAX."""

from collections.abc import Sequence

from input_pipeline.dataset_types import Dataset, FolderDataset, SyntheticDataset
from input_pipeline.errors import UserError
from input_pipeline.layouts import SEPARATOR, Layout, Role, explicit_layout, find_layouts
from input_pipeline.specs import TFDS_PREFIX, absolute, split_options, split_specs

__all__ = ["Dataset", "Role", "find_datasets", "open_datasets"]

_SYNTHETIC_SEEDS = {"train": 0, "val": 1, "test": 2}
_SYNTHETIC_COUNTS = {"train": 1024, "val": 32, "test": 64}


def open_datasets(spec: str | Sequence[str], role: Role | None) -> list[Dataset]:
    """Opens DATASETs, each under a name of its own.

    Args:
        spec: Comma-separated DATASETs, or a list of such strings. Each is a folder, `IMAGES::MASKS`, `synthetic`,
            `synthetic:N` or `tfds:NAME`. A folder of several datasets gives them all.
        role: Picks the part of a dataset that has train and test parts. None gives every part.
    """
    return [FolderDataset.open(found) if isinstance(found, Layout) else found for found in find_datasets(spec, role)]


def find_datasets(spec: str | Sequence[str], role: Role | None) -> list[Dataset | Layout]:
    """Like `open_datasets`, but leaves folders unpaired, so that faulty ones can be inspected."""
    found: dict[object, Dataset | Layout] = {}
    for text in [spec] if isinstance(spec, str) else spec:
        for one in split_specs(text):
            for item in _find(one, role):  # A dataset named twice counts once.
                found.setdefault((item.images, item.masks) if isinstance(item, Layout) else item.spec, item)
    return _named_apart(list(found.values()))


def _find(spec: str, role: Role | None) -> Sequence[Dataset | Layout]:
    if spec.partition(":")[0] == "synthetic":
        return [_synthetic(spec, role or "train")]
    if spec.startswith(TFDS_PREFIX):
        from input_pipeline.tfds_reading import open_tfds  # TFDS takes a second or more to import.

        return open_tfds(spec, role)
    folder = absolute(spec)
    if folder.is_dir():
        return find_layouts(folder, role)
    if SEPARATOR in spec:
        images, _, masks = spec.partition(SEPARATOR)
        if not images or not masks:
            raise UserError(f"{spec} lacks a folder. Write IMAGES{SEPARATOR}MASKS.")
        return [explicit_layout(absolute(images), absolute(masks))]
    problem = "is not a folder" if folder.exists() else "does not exist"
    raise UserError(f"{spec} {problem}. A dataset is a folder, IMAGES{SEPARATOR}MASKS, tfds:NAME or synthetic.")


def _synthetic(spec: str, role: Role) -> Dataset:
    head, options = split_options(spec, ["seed"])
    count = head.partition(":")[2] or str(_SYNTHETIC_COUNTS[role])
    seed = options.get("seed", str(_SYNTHETIC_SEEDS[role]))
    if not (count.isdecimal() and seed.isdecimal() and int(count) > 0):
        raise UserError(f"Cannot use {spec}. Give a positive number of scenes, as in synthetic:200.")
    return SyntheticDataset(int(count), int(seed))


def _named_apart(items: list[Dataset | Layout]) -> list[Dataset | Layout]:
    """Namesakes take the name of the nearest folder that tells them apart, or else a number."""
    names = [item.name for item in items]
    for name in set(names):
        group = [index for index, item in enumerate(items) if item.name == name]
        folders = [item.images.parts[:0:-1] for index in group if isinstance(item := items[index], Layout)]
        if len(folders) == len(group) > 1:
            telling = next((level for level in zip(*folders, strict=False) if len(set(level)) == len(group)), ())
            for index, folder in zip(group, telling, strict=False):
                names[index] = f"{folder}-{name}"
    renamed: dict[str, Dataset | Layout] = {}
    for item, base in zip(items, names, strict=True):
        name, number = base, 1
        while name.casefold() in renamed:
            number += 1
            name = f"{base}-{number}"
        if isinstance(item, Layout):
            item = item._replace(name=name)
        else:
            item.name = name
        renamed[name.casefold()] = item
    return list(renamed.values())

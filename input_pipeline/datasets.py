"""From a DATASET string to datasets. Importing this loads neither TensorFlow, TFDS nor JAX."""

from collections.abc import Sequence

from input_pipeline.annotations import pair_labelme
from input_pipeline.coco import pair_coco
from input_pipeline.dataset_types import Dataset, FolderDataset, SyntheticDataset
from input_pipeline.errors import UserError, log
from input_pipeline.folders import Pairing, complete_pairs, counted, listed, match_folders
from input_pipeline.layouts import Layout, coco_layout, explicit_layout, find_layouts
from input_pipeline.masks import Meaning
from input_pipeline.names import unique_names
from input_pipeline.roles import Role
from input_pipeline.specs import SEPARATOR, TFDS_PREFIX, absolute, split_foreground, split_options, split_specs
from input_pipeline.tfds_storage import require_array_record

__all__ = ["Dataset", "Role", "find_datasets", "open_datasets", "paired"]

_SYNTHETIC_SEEDS = {"train": 0, "val": 1, "test": 2}
_SYNTHETIC_COUNTS = {"train": 1024, "val": 32, "test": 64}


def open_datasets(spec: str | Sequence[str], role: Role | None) -> list[Dataset]:
    """Opens DATASETs, each under a name of its own.

    Args:
        spec: Comma-separated DATASETs, or a list of such strings. Each is a folder, `IMAGES::MASKS`, `synthetic`,
            `synthetic:N` or `tfds:NAME`. A folder of several datasets gives them all.
        role: Picks the part of a dataset that has train and test parts. None gives every part.
    """
    datasets = [_opened(found) if isinstance(found, Layout) else found for found in find_datasets(spec, role)]
    for dataset in datasets:
        if dataset.meaning != Meaning() and not dataset.foreground:  # Unclear masks are refused here, before any work.
            log.info("In the masks of %s, %s.", dataset.name, dataset.reading)
    return datasets


def find_datasets(spec: str | Sequence[str], role: Role | None) -> list[Dataset | Layout]:
    """Like `open_datasets`, but leaves folders unpaired, so that faulty ones can be inspected."""
    found: dict[str, Dataset | Layout] = {}
    for text in [spec] if isinstance(spec, str) else spec:
        for one in split_specs(text):
            for item in _find(one, role):  # A dataset named twice counts once.
                found.setdefault(item.spec, item)
    return _named_apart(list(found.values()))


def paired(layout: Layout) -> tuple[Dataset, Pairing]:
    """The dataset of the files that pair, and those that do not."""
    if layout.masks.is_file():
        return pair_coco(layout)
    if layout.is_labelme:
        return pair_labelme(layout)
    pairing = match_folders(layout.images, layout.masks)
    if layout.shares_masks and pairing.pairs:  # The spare masks are the other part's.
        pairing = pairing._replace(spare_masks=[])
    return FolderDataset(layout, pairing.pairs), pairing


def _opened(layout: Layout) -> Dataset:
    dataset, pairing = paired(layout)
    if layout.masks.is_file() and (missing := pairing.spare_masks):
        raise UserError(
            f"{layout.masks} lists {counted(len(missing), 'image')} that {layout.images} lacks: "
            f"{listed(missing, layout.images)}.\nAdd what is missing, or give IMAGES{SEPARATOR}FILE.",
            *(layout.masks, layout.images),
        )
    complete_pairs(pairing, layout.images, layout.masks)
    return dataset


def _find(spec: str, role: Role | None) -> Sequence[Dataset | Layout]:
    if spec.partition(":")[0] == "synthetic":
        return [_synthetic(spec, role or "train")]
    if spec.startswith(TFDS_PREFIX):
        require_array_record()
        from input_pipeline.tfds_reading import open_tfds  # TFDS takes a second or more to import.

        return open_tfds(spec, role)
    place, foreground = split_foreground(spec)
    return [layout._replace(foreground=foreground) for layout in _layouts(place, role)]


def _layouts(spec: str, role: Role | None) -> list[Layout]:
    folder = absolute(spec)
    if folder.is_dir():
        return find_layouts(folder, role)
    if folder.is_file() and folder.suffix.lower() == ".json":
        return [coco_layout(folder)]
    if SEPARATOR in spec:
        images, _, masks = spec.partition(SEPARATOR)
        if not images or not masks:
            raise UserError(f"{spec} lacks a folder. Write IMAGES{SEPARATOR}MASKS.")
        return [explicit_layout(absolute(images), absolute(masks))]
    problem = "is not a folder" if folder.exists() else "does not exist"
    kinds = f"a folder, IMAGES{SEPARATOR}MASKS, COCO.json, IMAGES{SEPARATOR}COCO.json, tfds:NAME or synthetic"
    raise UserError(f"{spec} {problem}. A dataset is {kinds}.", spec)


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
    renamed: list[Dataset | Layout] = []
    for item, name in zip(items, unique_names([name] for name in names), strict=True):
        if isinstance(item, Layout):
            item = item._replace(name=name)
        else:
            item.name = name
        renamed.append(item)
    return renamed

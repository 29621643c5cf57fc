"""Reading `tfds:NAME`: what `cod prepare` wrote, or any TFDS dataset that has an image and a mask."""

import threading
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow_datasets as tfds
from array_record.python.array_record_data_source import ArrayRecordDataSource

from input_pipeline.dataset_types import Dataset, digest
from input_pipeline.errors import UserError
from input_pipeline.image_files import Encoded
from input_pipeline.masks import Meaning
from input_pipeline.roles import Role, pick_part, role_of
from input_pipeline.specs import FOREGROUND, SEPARATOR, TFDS_PREFIX, split_options
from input_pipeline.tfds_converting import with_random_access
from input_pipeline.tfds_storage import MANIFEST_FILE, locate, read_manifest

_USUAL_KEYS = {"image": ("image",), "mask": ("mask", "segmentation_mask", "segmentation")}


def open_tfds(spec: str, role: Role | None) -> list[Dataset]:
    """Opens `tfds:NAME[::data_dir=DIR][::split=SPLIT][::image=KEY][::mask=KEY][::foreground=LABEL+LABEL]`."""
    head, options = split_options(spec, ["data_dir", "split", "image", "mask", "foreground"])
    datasets: list[Dataset] = []
    for folder in locate(head.removeprefix(TFDS_PREFIX), options.get("data_dir")):
        try:
            info = tfds.builder_from_directory(folder).info
        except Exception as error:  # TFDS passes on whatever its JSON and protobuf parsers raise.
            raise UserError(f"Cannot read the TFDS description in {folder}. Copy it again.", folder) from error
        splits = list(info.splits)
        if "split" in options:
            splits = [options["split"]]
        elif role and (len(splits) > 1 or (role != "test" and role_of(splits[0]) == "test")):
            splits = [pick_part({s: s for s in splits}, role, head, f"Choose one with {SEPARATOR}split=NAME.")]
        for split in splits:
            name = info.name if len(splits) == 1 else f"{info.name}-{split}"
            datasets.append(TfdsDataset(name, folder, info, {**options, "split": split}))
    return datasets


class TfdsDataset(Dataset):
    """One split of one version of a TFDS dataset."""

    def __init__(self, name: str, folder: Path, info: Any, options: Mapping[str, str]) -> None:
        split = options["split"]
        features = {"/".join(path): (path, feature) for path, feature in _flattened(info.features)}
        self._features = {}
        chosen = {}
        for part, usual in _USUAL_KEYS.items():
            key = options.get(part) or next((key for key in usual if key in features), usual[0])
            if key not in features:
                raise UserError(
                    f"{folder} has no {part} called {key}. "
                    f"Add {SEPARATOR}{part}=KEY, with one of: {', '.join(features)}.",
                    folder,
                )
            chosen[part], self._features[part] = key, features[key]
        if foreground := options.get("foreground"):
            chosen["foreground"] = foreground
        self._reading = "".join(f"{SEPARATOR}{option}={value}" for option, value in chosen.items())
        self._parser = tfds.core.example_parser.ExampleParserNp(info.features.get_serialized_info())

        pieces = _pieces(info, split, folder)
        self._records = ArrayRecordDataSource(with_random_access(pieces, info.file_format))
        self._lock = threading.Lock()  # The readers keep a position.
        keys = [f"{index:06d}" for index in range(len(self._records))]
        self._source_fingerprint = None
        if (folder / MANIFEST_FILE).is_file():
            manifest = read_manifest(folder)
            shards = {shard: keys for entry in manifest.values() for shard, keys in entry["keys"].items()}
            keys = [key for p in pieces for key in shards[Path(p.filename).name][p.skip : p.skip + p.take]]
            if split in manifest and chosen == {"image": "image", "mask": "mask"}:
                self._source_fingerprint = manifest[split]["fingerprint"]
        if len(set(keys)) < len(keys):
            fix = "Give its parts as two datasets."
            raise UserError(f"The split {split} of {folder} holds some names twice. {fix}", folder)
        spec = f"{TFDS_PREFIX}{folder}{SEPARATOR}split={split}{self._reading}"
        super().__init__(name, keys, spec, (folder,), foreground)
        if (folder / MANIFEST_FILE).is_file() and not foreground:
            self.meaning = Meaning()  # `cod prepare` stored the object as white, whatever its source did.

    def sources(self, index: int) -> tuple[Encoded | np.ndarray, Encoded | np.ndarray]:
        example = self._parser.parse_example(self._record(index))
        return self._value(example, "image", index), self._value(example, "mask", index)

    def fingerprint(self) -> str:
        if self._source_fingerprint:  # A version never changes, and ArrayRecord's checksums catch damage.
            return self._source_fingerprint
        return self._digest(self._reading)

    def format_1_fingerprint(self) -> str:
        return self._source_fingerprint or self._digest(self._reading.partition(FOREGROUND)[0])

    def _digest(self, reading: str) -> str:
        return digest([reading.encode(), digest(map(self._record, range(len(self)))).encode()])

    def _record(self, index: int) -> bytes:
        position = range(len(self))[index]
        try:
            with self._lock:
                return self._records[position]
        except (RuntimeError, IndexError) as error:
            (folder,) = self.paths
            raise UserError(f"Cannot read {self.keys[index]} in {folder}. Build or copy it again.", folder) from error

    def _value(self, example: Any, part: str, index: int) -> Encoded | np.ndarray:
        """Image files go to our own reader, so that a folder and its twin decode alike."""
        path, feature = self._features[part]
        for step in path:
            example = example[step]
        if isinstance(feature, tfds.features.Image) and feature.np_dtype != np.float32:
            return Encoded(f"the {part} of {self.keys[index]} in {self.paths[0]}", bytes(example))
        return np.asarray(feature.decode_example_np(example))


def _flattened(features: Any, above: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Any]]:
    """The path to each image or tensor among nested features, and that feature."""
    for key, feature in features.items():
        if isinstance(feature, tfds.features.FeaturesDict):
            yield from _flattened(feature, (*above, key))
        elif isinstance(feature, tfds.features.Image | tfds.features.Tensor) and len(feature.shape) >= 2:
            yield (*above, key), feature


def _pieces(info: Any, split: str, folder: Path) -> list[Any]:
    """The stretches of shard files that make up a split, or a slice such as `train[:80%]`."""
    try:
        pieces = info.splits[split].file_instructions
    except (KeyError, ValueError, AssertionError) as error:
        raise UserError(f"{folder} has no split {split}. It has {', '.join(info.splits)}.", folder) from error
    if not pieces:
        raise UserError(f"The split {split} of {folder} is empty. Choose another.", folder)
    for piece in pieces:
        if not Path(piece.filename).is_file():
            raise UserError(f"{piece.filename} is missing. Build or copy the dataset again.", piece.filename)
    return pieces

"""Writing datasets as TFDS datasets: versioned, sharded ArrayRecord, in key order.

A TFDS builder would shuffle the examples and look for the dataset on Google Cloud Storage, so the shards are
written directly, and TFDS describes them afterwards.
"""

import contextlib
import functools
import io
import itertools
import json
import re
import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow_datasets as tfds

from input_pipeline.dataset_types import Dataset
from input_pipeline.errors import UserError, log
from input_pipeline.image_files import Encoded
from input_pipeline.images import is_plain_photo, write_png
from input_pipeline.parallel import thread_map
from input_pipeline.roles import role_of
from input_pipeline.specs import SEPARATOR, TFDS_PREFIX
from input_pipeline.tfds_reading import open_tfds
from input_pipeline.tfds_storage import MANIFEST_FILE, read_manifest, staged, versions, write_records

SHARD_SIZE = 512  # Examples: about 150 MB of COD10K.

Track = Callable[[Iterable[bytes], str, int], Iterable[bytes]]


def tfds_name(name: str) -> str:
    """The nearest name that TFDS accepts: lower-case ASCII words, starting with a letter."""
    unaccented = unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode()
    joined = "_".join(re.findall(r"[a-z0-9]+", unaccented.lower()))
    return joined if joined[:1].isalpha() else f"dataset_{joined}".rstrip("_")


def group_splits(datasets: Sequence[Dataset]) -> dict[str, dict[str, Dataset]]:
    """TFDS names and their splits. Parts such as `CAMO-Train` and `CAMO-Test` become splits of one dataset."""
    wholes = [whole for whole, _, part in (d.name.rpartition("-") for d in datasets) if role_of(part)]
    groups: dict[str, dict[str, Dataset]] = {}
    for dataset in datasets:
        whole, _, part = dataset.name.rpartition("-")
        role = role_of(part)
        name = tfds_name(whole if role and whole and wholes.count(whole) > 1 else dataset.name)
        split = "validation" if role == "val" else role or "train"
        other = groups.setdefault(name, {}).setdefault(split, dataset)
        if other is not dataset:
            raise UserError(f"{other.name} and {dataset.name} would both be tfds:{name}. Prepare each with --name.")
    return groups


def prepare(splits: Mapping[str, Dataset], folder: Path, track: Track = lambda items, *_: items) -> Path:
    """Adds the next version under `folder`, unless the newest holds the same data. Returns that version's folder."""
    for dataset in splits.values():
        for source in dataset.paths:
            if folder.resolve().is_relative_to(source.resolve()) or source.resolve() == folder.parent.resolve():
                raise UserError(
                    f"{folder} lies in the dataset's own folder {source}. Choose another --out.", folder, source
                )
    fingerprints = {split: dataset.fingerprint() for split, dataset in splits.items()}
    existing = versions(folder)
    if existing and _holds(existing[-1], splits, fingerprints):
        log.info("%s already holds this data.", existing[-1])
        return existing[-1]
    major = int(existing[-1].name.partition(".")[0]) + 1 if existing else 1
    target = folder / f"{major}.0.0"
    features = tfds.features.FeaturesDict(
        {
            "key": tfds.features.Text(),
            "image": tfds.features.Image(shape=(None, None, 3)),
            "mask": tfds.features.Image(shape=(None, None, 1), encoding_format="png"),
        }
    )
    with staged(target) as stage:
        manifest, split_infos = {}, []
        for split, dataset in splits.items():
            records = thread_map(
                functools.partial(_record, features, dataset), range(len(dataset)), dataset.bytes_to_load
            )
            prefix = stage / f"{folder.name}-{split}.array_record"
            shards = _write_shards(prefix, dataset.keys, track(records, dataset.name, len(dataset)))
            manifest[split] = {"fingerprint": fingerprints[split], "keys": shards}
            size = sum((stage / shard).stat().st_size for shard in shards)
            lengths = [len(keys) for keys in shards.values()]
            split_infos.append(tfds.core.SplitInfo(name=split, shard_lengths=lengths, num_bytes=size))
        tfds.folder_dataset.write_metadata(
            data_dir=stage,
            features=features,
            split_infos=split_infos,
            check_data=False,  # The check reads through tf.data, which cannot read ArrayRecord.
            description="Photos and their masks (0 or 255), written by `cod prepare`.",
            supervised_keys=("image", "mask"),
        )
        (stage / MANIFEST_FILE).write_text(json.dumps(manifest))
    return target


def _holds(version: Path, splits: Mapping[str, Dataset], fingerprints: Mapping[str, str]) -> bool:
    """Whether it was made from the same files, and still gives the arrays that they are read as."""
    if not (version / MANIFEST_FILE).is_file():
        return False
    if {split: entry["fingerprint"] for split, entry in read_manifest(version).items()} != fingerprints:
        return False

    def agree(source: Dataset, stored: Dataset, index: int) -> bool:
        return all(map(np.array_equal, source.load(index), stored.load(index)))

    with contextlib.suppress(UserError):  # A damaged version is succeeded by a whole one.
        for split, source in splits.items():
            (stored,) = open_tfds(f"{TFDS_PREFIX}{version}{SEPARATOR}split={split}", None)
            same = functools.partial(agree, source, stored)
            if not all(thread_map(same, range(len(source)), source.bytes_to_load)):
                return False
        return True
    return False


def _write_shards(prefix: Path, keys: Sequence[str], records: Iterable[bytes]) -> dict[str, Sequence[str]]:
    """Returns the keys in each file."""
    starts, stream, shards = range(0, len(keys), SHARD_SIZE), iter(records), {}
    for number, start in enumerate(starts):
        path = prefix.with_name(f"{prefix.name}-{number:05d}-of-{len(starts):05d}")
        write_records(path, itertools.islice(stream, SHARD_SIZE))
        shards[path.name] = keys[start : start + SHARD_SIZE]
    return shards


def _record(features: Any, dataset: Dataset, index: int) -> bytes:
    """Ordinary photos keep their bytes. The rest are stored as we read them, so that every reader sees the same."""
    image, mask = dataset.load(index)
    source = dataset.sources(index)[0]
    if isinstance(source, Path):
        source = Encoded(str(source), source.read_bytes())
    photo = source.data if isinstance(source, Encoded) and is_plain_photo(source) else _png(image)
    key = dataset.keys[index].encode(errors="replace")
    return features.serialize_example({"key": key, "image": photo, "mask": _png(mask * np.uint8(255))})


def _png(array: np.ndarray) -> bytes:
    buffer = io.BytesIO()
    write_png(buffer, array)
    return buffer.getvalue()

"""Random access to TFDS formats that lack it, such as TFRecord: each shard is copied to ArrayRecord, once."""

import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import tensorflow_datasets as tfds
from filelock import FileLock

from input_pipeline import cache
from input_pipeline.errors import UserError, log
from input_pipeline.storage import cache_folder, cache_key
from input_pipeline.tf_data import import_tensorflow
from input_pipeline.tfds_storage import staged, write_records

_RECORDS_FILE = "records.array_record"


def with_random_access(pieces: Sequence[Any], file_format: Any) -> Sequence[Any]:
    """TFDS file instructions that point at ArrayRecord files. Copies go to the cache; the source may be read-only."""
    if file_format == tfds.core.FileFormat.ARRAY_RECORD:
        return pieces
    root = cache_folder("tfds")
    copies = {piece.filename: root / _identity(Path(piece.filename)) for piece in pieces}
    cache.hold_until_exit(copies.values())
    with cache.writing_to(root.parent):
        root.mkdir(parents=True, exist_ok=True)
    with cache.writing_to(root.parent), FileLock(root / "lock"):  # The processes of one job all arrive here together.
        missing = {shard: copy for shard, copy in copies.items() if not copy.exists()}
        if missing:
            log.info("Converting %s to ArrayRecord, once, in %s.", Path(pieces[0].filename).parent, root)
        for shard, copy in missing.items():
            with staged(copy) as stage:
                write_records(stage / _RECORDS_FILE, _records(shard, file_format or tfds.core.FileFormat.TFRECORD))
    return [dataclasses.replace(piece, filename=str(copies[piece.filename] / _RECORDS_FILE)) for piece in pieces]


def _identity(shard: Path) -> str:
    status = shard.stat()
    return cache_key(str(shard.resolve()), status.st_size, status.st_mtime_ns)


def _records(shard: str, file_format: Any) -> Iterator[bytes]:
    tf = import_tensorflow()
    adapter = tfds.core.file_adapters.ADAPTER_FOR_FORMAT[file_format]
    try:
        yield from adapter.make_tf_data(shard).as_numpy_iterator()
    except tf.errors.OpError as error:
        raise UserError(f"Cannot read {shard}: it is damaged. Build or copy the dataset again.", shard) from error

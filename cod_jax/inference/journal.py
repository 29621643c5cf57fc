"""What a prediction job has done so far, in a hidden SQLite file beside its outputs. Losing it costs only time.

A result is filed under a `key`, which stands for a file's content and for all else that decides the result.
"""

import contextlib
import json
import os
import sqlite3
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from cod_jax.inference.findings import Find, Finding
from cod_jax.inference.inputs import Input
from cod_jax.inference.outputs import Plan
from input_pipeline.errors import UserError

_VERSION = 2
_TABLES = {
    "files": "path PRIMARY KEY, size, stamp, digest, is_clip",
    "results": "key, frame, detail, objects, finding, thumbnail, PRIMARY KEY (key, frame)",
    "finished": "key PRIMARY KEY",
    "pictures": "path PRIMARY KEY, key, stamp, digest",
}
_PHOTO = -1  # Its frame, which as part of a key cannot be null.
_COMMIT_SECONDS = 0.5


class Seen(NamedTuple):
    """What a file was when it had this size and `stamp`, which is its times of change."""

    size: int
    stamp: str
    digest: str
    is_clip: bool


class Journal:
    """For one thread. What is added is on disk within a second, or with the next result after that."""

    def __init__(self, database: sqlite3.Connection, folder: Path) -> None:
        self._database, self._folder, self._committed = database, os.path.join(folder, ""), 0.0

    def _row(self, query: str, *values: Any) -> Any:
        return self._database.execute(query, values).fetchone()

    def _put(self, table: str, *values: Any) -> None:
        self._database.execute(f"REPLACE INTO {table} VALUES ({','.join('?' * len(values))})", values)

    def _name(self, path: Path) -> bytes:
        """Relative where it can be, so that the folder may be moved."""
        return os.fsencode(str(path).removeprefix(self._folder))

    def seen(self, path: Path) -> Seen | None:
        row = self._row("SELECT size, stamp, digest, is_clip FROM files WHERE path = ?", self._name(path))
        return row and Seen(*row)

    def sizes_seen(self) -> set[int]:
        return {size for (size,) in self._database.execute("SELECT size FROM files")}

    def see(self, path: Path, seen: Seen) -> None:
        self._put("files", self._name(path), *seen)

    def picture(self, path: Path) -> tuple[str, str, str] | None:
        """The key that it was written for, and its stamp and digest then."""
        return self._row("SELECT key, stamp, digest FROM pictures WHERE path = ?", self._name(path))

    def add_picture(self, path: Path, key: str, stamp: str, digest: str) -> None:
        self._put("pictures", self._name(path), key, stamp, digest)

    def add(self, key: str, finding: Finding, detail: int) -> None:
        """`detail` says how much of the finding was worked out."""
        frame = _PHOTO if finding.frame is None else finding.frame
        self._put("results", key, frame, detail, len(finding.objects), json.dumps(finding[2:-1]), finding.thumbnail)

    def finish(self, key: str) -> None:
        self._put("finished", key)

    def is_finished(self, key: str) -> bool:
        return bool(self._row("SELECT 1 FROM finished WHERE key = ?", key))

    def save_if_due(self) -> None:
        if time.monotonic() - self._committed > _COMMIT_SECONDS:
            self._database.commit()
            self._committed = time.monotonic()

    def frames(self, key: str) -> Iterator[tuple[int | None, int, int]]:
        """Each result's frame, detail and number of objects, in order."""
        query = f"SELECT nullif(frame, {_PHOTO}), detail, objects FROM results WHERE key = ? ORDER BY frame"
        return self._database.execute(query, (key,))

    def findings(self, key: str, one: Input) -> Iterator[Finding]:
        query = "SELECT finding, thumbnail FROM results WHERE key = ? ORDER BY frame"
        for text, thumbnail in self._database.execute(query, (key,)):
            frame, when, width, height, presence, objects = json.loads(text)
            finds = tuple(Find(*find) for find in objects)
            yield Finding(one.name, one.path, frame, when, width, height, presence, finds, thumbnail)

    def keep_only(self, keys: Iterable[str]) -> None:
        """Forgets all other results, and that their pictures belong to this job."""
        for key in {key for (key,) in self._database.execute("SELECT DISTINCT key FROM results")}.difference(keys):
            for table in ("results", "finished"):
                self._database.execute(f"DELETE FROM {table} WHERE key = ?", (key,))
        self._database.execute("DELETE FROM pictures WHERE key NOT IN (SELECT key FROM results)")


@contextlib.contextmanager
def open_journal(plan: Plan) -> Iterator[Journal]:
    """One job at a time has it. Tables and galleries that differ only in their extensions share one."""
    named = next((path.with_suffix("") for path in plan.listings.values()), plan.base)
    path = named.parent / f".{named.name}.cod-journal"
    try:
        try:
            with contextlib.suppress(OSError):  # Connecting then fails too, and is explained.
                path.parent.mkdir(parents=True, exist_ok=True)
            database = _connect(path)
        except sqlite3.OperationalError:
            if plan.listings:
                raise
            database = _connect("")  # Jobs may share a folder of masks, and its parent may be read-only.
        with contextlib.closing(database):
            try:
                yield Journal(database, path.parent)
            finally:
                database.commit()
    except sqlite3.DatabaseError as error:
        if error.sqlite_errorcode == sqlite3.SQLITE_BUSY:
            raise UserError(f"Another cod predict is writing {named}. Wait for it, or choose another name.") from error
        if isinstance(error, sqlite3.OperationalError):
            raise UserError(f"Cannot write in {path.parent}: {error}.", path.parent) from error
        raise UserError(f"{path} is damaged. Delete it, and the job starts afresh.", path) from error


def _connect(path: Path | str) -> sqlite3.Connection:
    """The lock lasts until the connection is closed or its process ends, in whatever way."""
    with contextlib.ExitStack() as failing:
        database = failing.enter_context(contextlib.closing(sqlite3.connect(path, timeout=0)))
        database.execute("PRAGMA locking_mode = EXCLUSIVE")
        database.execute("BEGIN EXCLUSIVE")
        if database.execute("PRAGMA user_version").fetchone() != (_VERSION,):
            for table, columns in _TABLES.items():
                database.execute(f"DROP TABLE IF EXISTS {table}")
                database.execute(f"CREATE TABLE {table} ({columns})")
            database.execute(f"PRAGMA user_version = {_VERSION}")
        database.commit()
        failing.pop_all()
    return database

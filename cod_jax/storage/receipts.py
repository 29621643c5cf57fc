"""Files that have no room for their own origin and checksum, such as a CSV table. A hidden receipt beside each has."""

import contextlib
import dataclasses
import os
from collections.abc import Callable, Iterator
from pathlib import Path

from cod_jax.storage.replacing import Origin, Ours, check_folder, check_replaceable, objection
from input_pipeline.errors import UserError
from input_pipeline.image_files import file_digest
from input_pipeline.storage import read_json, write_json


def receipt_of(path: Path) -> Path:
    return path.with_name(f".{path.name}.cod-receipt")


@dataclasses.dataclass(frozen=True)
class ReceiptedFile:
    """A file to write.

    Attributes:
        option: What the user calls it, such as "--table".
        origin: Whose result it will be.
        succeeds: Whether it may take the place of the same model's result for another `Origin.input`.
    """

    path: Path
    option: str
    overwrite: bool
    origin: Origin
    succeeds: Callable[[str], bool]

    def _versions(self) -> dict[str, Origin]:
        """By the digest of the file's content."""
        try:
            return {digest: Origin(**origin) for digest, origin in read_json(receipt_of(self.path)).items()}
        except (OSError, UserError, AttributeError, TypeError):  # Without a receipt, the file is not ours.
            return {}

    def _objection(self, path: Path) -> str:
        versions = self._versions()
        if (found := versions.get(file_digest(path))) is None:
            return objection(Ours(edited=True) if versions else None, None)
        if found.has_model_of(self.origin) and self.succeeds(found.input):
            return ""
        return objection(Ours(found), self.origin)

    def check(self) -> None:
        """Refuses if it could not be written."""
        check_folder(self.path.parent, self.option)
        check_replaceable(self.path, self._objection, self.option, self.overwrite)

    @contextlib.contextmanager
    def writing(self) -> Iterator[Path]:
        """A temporary path, whose content then takes the file's place. A killed job's is reused by the next."""
        temporary = self.path.with_name(f".{self.path.name}.tmp")
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            yield temporary
            with temporary.open("rb+") as file:
                os.fsync(file.fileno())
            new = {file_digest(temporary): self.origin}
            self.check()  # It may have been corrected while the job ran.
            self._record(self._versions() | new)  # Whenever the job is killed, the receipt knows what is there.
            temporary.replace(self.path)
            self._record(new)
        except OSError as error:  # On Windows, a table that is open in a spreadsheet cannot be replaced.
            raise UserError(f"Cannot write {self.path}: {error.strerror or error}.", self.path) from error
        finally:
            with contextlib.suppress(OSError):
                temporary.unlink()

    def _record(self, versions: dict[str, Origin]) -> None:
        write_json(receipt_of(self.path), {digest: dataclasses.asdict(origin) for digest, origin in versions.items()})

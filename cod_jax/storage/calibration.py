"""What is fitted to a trained model on its validation data, as runs and exports save it."""

import dataclasses
from pathlib import Path
from typing import Any

from cod_jax.storage.records import check_keys
from cod_jax.storage.run_folder import RunFolder
from input_pipeline.errors import UserError
from input_pipeline.storage import cache_key, read_json, write_json

_SCHEMA = {"bias": float, "gain": float, "presence": list, "confidence": list, "photos": int, "checksum": str}


@dataclasses.dataclass(frozen=True)
class Calibration:
    """It belongs to one checkpoint.

    Attributes:
        bias, gain: The mask's logits are shifted by the one, and then scaled by the other.
        presence, confidence: The weights of the logistic regressions in `inference.confidence`.
        photos: How many validation photos it was fitted on.
    """

    bias: float
    gain: float
    presence: tuple[float, ...]
    confidence: tuple[float, ...]
    photos: int

    def apply(self, logits: Any) -> Any:
        return (logits + self.bias) * self.gain

    def to_record(self) -> dict[str, Any]:
        fields = dataclasses.asdict(self)
        return fields | {"checksum": cache_key(fields)}

    @classmethod
    def from_record(cls, record: Any, file: Path, command: str) -> "Calibration":
        check_keys(record, _SCHEMA, file, command)
        read = cls(
            record["bias"], record["gain"], tuple(record["presence"]), tuple(record["confidence"]), record["photos"]
        )
        if read.to_record()["checksum"] != record["checksum"]:
            raise UserError(f"{file} is damaged: it does not match its checksum. Restore it from a copy.", file)
        return read


def write_calibration(run: RunFolder, weights_digest: str, calibration: Calibration) -> None:
    write_json(run.calibration_file, {"weights_digest": weights_digest, **calibration.to_record()})


def read_calibration(run: RunFolder, weights_digest: str | None) -> Calibration | None:
    """None unless the run has one that was fitted to these weights."""
    if not run.calibration_file.exists():
        return None
    record = read_json(run.calibration_file)
    calibration = Calibration.from_record(record, run.calibration_file, "train")
    return calibration if record.get("weights_digest") == weights_digest else None

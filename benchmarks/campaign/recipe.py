"""The paper's recipe through the real training loop, and the start of its loss curve in each precision."""

import statistics
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
from ml_collections import ConfigDict

from benchmarks.campaign.plan import Setting
from cod_jax import load_config
from cod_jax.runtime import compute_dtype
from cod_jax.storage.run_folder import RunFolder
from cod_jax.training.launch import train
from cod_jax.training.stopping import Interrupted
from input_pipeline import batches
from input_pipeline.storage import read_json


class LossWriter:
    """Takes TensorBoard's place, and keeps the loss by step."""

    def __init__(self) -> None:
        self.losses: dict[int, float] = {}

    def write_scalars(self, step: int, scalars: Mapping[str, float]) -> None:
        if "loss" in scalars:
            self.losses[step] = scalars["loss"]

    def flush(self) -> None:
        """Nothing is on its way to a disk."""

    close = flush


def _config(setting: Setting, fields: Mapping[str, Any]) -> ConfigDict:
    packed = {
        "model.backbone": read_json(setting.data / "contents.json")["backbone"],
        "model.pretrained": str(setting.data / "weights.safetensors"),
        "data.train": str(setting.data / "train"),
        "data.test": str(setting.data / "test"),
    }
    return load_config("me2f", packed | dict(fields))


def _train(config: ConfigDict, folder: Path, writer: LossWriter, steps: int | None = None) -> dict[str, Any]:
    """Given `steps`, the batches run out after so many."""
    try:
        return train(
            config,
            folder,
            stream=lambda source, wanted: batches.stream(source, wanted[:steps]),
            make_writer=lambda _: writer,
        )
    except Interrupted as stop:
        raise KeyboardInterrupt from stop


def whole(setting: Setting, fields: dict[str, Any]) -> dict[str, Any]:
    config, run = _config(setting, fields), RunFolder(Path(setting.workdir, "run"))
    (scores,) = _train(config, run.path, LossWriter()).values()
    record, rates = run.record(), [row["images_per_second"] for row in run.history() if "images_per_second" in row]
    return {
        **read_json(setting.data / "contents.json"),
        **{name: config[name] for name in ("image_size", "batch_size", "epochs")},
        **{name: record[name] for name in ("training_images", "total_steps")},
        "width": config.model.width,
        "dtype": str(compute_dtype(config.dtype)),
        "device": jax.devices()[0].device_kind,
        "version": f"jax {jax.__version__}",
        "images_per_second": statistics.median(rates),
        "scores": scores,
    }


def curve(setting: Setting, fields: dict[str, Any], dtype: str, steps: int) -> dict[str, Any]:
    """The schedule is the whole recipe's, so one of the two precisions finds its step already compiled."""
    writer = LossWriter()
    with tempfile.TemporaryDirectory() as folder:
        _train(_config(setting, fields | {"dtype": dtype, "data.test": ""}), Path(folder), writer, steps)
    return {"dtype": dtype, "steps": list(writer.losses), "losses": list(writer.losses.values())}

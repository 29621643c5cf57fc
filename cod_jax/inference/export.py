"""A small inference-only folder: safetensors and JSON, and on request StableHLO and ONNX. See docs/export.md."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from cod_jax import trees
from cod_jax.aliases import Weights
from cod_jax.config import DATASET_FIELDS, flat_fields, use_code
from cod_jax.console import phase
from cod_jax.hub import is_hub_name
from cod_jax.inference.agreement import Reference
from cod_jax.inference.graphs import GRAPH_FORMATS, GraphFormat, require_onnx
from cod_jax.inference.loading import load
from cod_jax.inference.model import Model
from cod_jax.spec import find_spec
from cod_jax.storage.export_folder import EXPORT_WEIGHTS, ExportFolder, write_export_files
from cod_jax.storage.identity import digest, is_local_path
from cod_jax.storage.saved_model import FAST, SHIPPED, Location, SavedModel, read_model
from input_pipeline.errors import UserError, log
from input_pipeline.paths import writable_path

_HALF_MAX = float(np.finfo(np.float16).max)


def export(
    model: Location | None,
    out: Location,
    checkpoint: str | int = "best",
    backbone: str = "",
    half: bool = False,
    graphs: Sequence[str] = (),
    code: Location | None = None,
    overwrite: bool = False,
) -> dict[str, float]:
    """Writes the export, once each format has been read back and has agreed with the JAX model.

    `model`, `checkpoint`, `backbone` and `code` are as for `load`, and `graphs` are keys of `GRAPH_FORMATS`. Returns
    each file's largest difference in a logit.
    """
    if "onnx" in graphs:
        require_onnx()
    folder = ExportFolder(writable_path(out, "--out"), [graph.file for graph in GRAPH_FORMATS.values()], overwrite)
    use_code(code)
    saved = read_model(model, checkpoint, backbone)
    if folder.path.resolve() == Path(saved.source).resolve():
        raise UserError(f"{folder.path} is the model that is being exported. Choose another --out.")
    folder.check_same_run(_shareable_fields(saved.config), saved.training)
    if half and any(w.ndim > 1 and np.abs(w).max() > _HALF_MAX for w in trees.flatten(saved.variables).values()):
        raise UserError(f"{saved.source} has weights too large for float16. Export without --half.")
    original = Model(saved.config, saved.variables, saved.source, "float32", saved=saved)
    reference = Reference(original)
    with folder.staged(outdated=folder.names) as stage:  # An earlier graph would be another model's.
        write_export(saved, stage, half, backbone)
        reloaded = load(stage, backbone=backbone, dtype="float32")
        differences = {EXPORT_WEIGHTS: reference.check_model(EXPORT_WEIGHTS, reloaded, half)}
        for graph in map(GRAPH_FORMATS.__getitem__, graphs):
            differences[graph.file] = _write_graph(graph, original, stage, reference)
    return differences


def _write_graph(graph: GraphFormat, model: Model, folder: Path, reference: Reference) -> float:
    log.info("Writing and checking %s.", graph.file)
    try:
        with phase(f"Writing and checking {graph.file}"):
            graph.write(model, folder / graph.file)
            return reference.check_graph(graph.file, graph.read(folder / graph.file))
    except (UserError, OSError):
        raise
    except Exception as error:  # Converters and runtimes each refuse an operation in their own way.
        reason = str(error).strip().partition("\n")[0][:300]
        raise UserError(
            f"{model.source} cannot be made into {graph.file}: {type(error).__name__}: {reason}\n"
            "Nothing was written. Export without that format, or replace the operation."
        ) from error


def write_export(saved: SavedModel, folder: Path, half: bool = False, backbone: str = "") -> None:
    """`half` stores kernels as float16. Frozen weights that the hub serves unchanged are named, not stored."""
    weights = trees.flatten(saved.variables)
    on_hub = _unchanged_hub_weights(saved, weights, backbone)
    own = {
        name: w.astype(np.float16) if half and w.ndim > 1 else w for name, w in weights.items() if name not in on_hub
    }
    as_loaded = weights | {name: w.astype(np.float32, copy=False) for name, w in own.items()}
    write_export_files(
        folder,
        own,
        config=_shareable_fields(saved.config),
        needs_pretrained=bool(on_hub),
        pretrained_fingerprint=saved.pretrained_fingerprint,
        training=saved.training,
        weights_digest=digest(as_loaded),
        **({"calibration": saved.calibration.to_record()} if saved.calibration else {}),
    )


def _shareable_fields(config: ConfigDict) -> dict[str, Any]:
    """An export is for sharing, so it does not say where its author keeps things."""
    fields = flat_fields(config)
    private = [*DATASET_FIELDS, "init_from", "distributed.coordinator"]
    if fields["teacher"] not in (SHIPPED, FAST):
        private.append("teacher")
    if fields.get("model.pretrained") and not is_hub_name(fields["model.pretrained"]):
        private.append("model.pretrained")
    # Another package's model may have path fields of any name.
    private += [name for name, value in fields.items() if is_local_path(value)]
    return fields | dict.fromkeys(private, "")


def _unchanged_hub_weights(saved: SavedModel, weights: Weights, backbone: str) -> set[str]:
    spec, config = find_spec(saved.config.model.name), saved.config
    frozen = [name for name in weights if spec.frozen(config, tuple(name.split("/")[1:]))]
    if not frozen or not is_hub_name(config.model.get("pretrained", "")):
        return set()
    try:
        pretrained = spec.pretrained(config, backbone)
    except UserError:  # Out of reach, so the export has to carry them.
        return set()
    if trees.fingerprint(pretrained) != saved.pretrained_fingerprint:
        return set()
    return {name for name in frozen if name in pretrained and np.array_equal(weights[name], pretrained[name])}

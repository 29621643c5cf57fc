"""From a run folder or an export to a model that is ready to predict."""

from pathlib import Path

from cod_jax import tuning
from cod_jax.config import use_code
from cod_jax.fields import height_and_width
from cod_jax.inference.forks import refuse_forked_process
from cod_jax.inference.model import INT8, Model
from cod_jax.inference.traces import stop_keeping_traces
from cod_jax.storage.saved_model import SHIPPED_FOLDER, Location, read_model


def load(
    model: Location | None = None,
    checkpoint: str | int = "best",
    backbone: Location = "",
    dtype: str = "auto",
    *,
    size: int | tuple[int, int] | str | None = None,
    search: str | None = None,
    code: Location | None = None,
) -> Model:
    """A model, ready to predict. No code is run from its folder.

    Args:
        model: A run folder, or an export's folder or hub name. None or "shipped" is the package's own model,
            and "fast" is its quicker one.
        checkpoint: Within a run: "best" on validation data (the last, if there was none), "last", or a step.
        backbone: A local copy of the backbone's weights, for an export that takes them from the hub.
        dtype: "auto" is bfloat16 on TPUs and on GPUs of compute capability 8 or more, and float32 elsewhere, with
            bfloat16 products on a CPU that has them. "int8" makes those of dense layers int8, which is
            faster and less exact. "auto" does so for the package's own models, whose scores are known to hold.
        size: The network's input, as one side or (height, width), in place of the size that it was trained at.
        search: "once", "auto" or "thorough", in place of the choice that was saved with the model.
        code: The launch file that defines the model's own network or backbone. It is run.
    """
    refuse_forked_process()
    sides = None if size is None else height_and_width(size, "--size")
    if code:
        stop_keeping_traces()
    use_code(code)
    saved = read_model(model, checkpoint, backbone)
    if dtype == "auto" and Path(saved.source).is_relative_to(SHIPPED_FOLDER) and tuning.uses(INT8):
        dtype = INT8
    return Model(
        saved.config, saved.variables, saved.source, dtype, size=sides, checkpoint=str(checkpoint), saved=saved
    ).searching(search)

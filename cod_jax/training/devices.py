"""The devices that a run will use, and whether its batches can be split over them."""

import jax
from ml_collections import ConfigDict

from cod_jax import runtime
from cod_jax.training import distributed
from input_pipeline.errors import UserError


def prepare_devices(config: ConfigDict) -> None:
    distributed.initialize(config.distributed)
    runtime.prepare_process()
    runtime.warn_of_unused_gpu()
    check_batch_size(config, jax.device_count())


def check_batch_size(config: ConfigDict, devices: int) -> None:
    multiple = devices * config.accumulate
    if config.batch_size % multiple:
        larger = config.batch_size + -config.batch_size % multiple
        raise UserError(
            f"batch_size={config.batch_size} cannot be split over {devices} device(s) and "
            f"accumulate={config.accumulate}. Use a multiple of {multiple}, such as {larger}."
        )

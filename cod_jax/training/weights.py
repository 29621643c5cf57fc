"""The weights that a launch starts from: new ones, another model's, or the run's own checkpoint."""

import dataclasses

import numpy as np
from ml_collections import ConfigDict

from cod_jax import trees
from cod_jax.aliases import Weights
from cod_jax.config import flat_fields, from_saved
from cod_jax.hub import is_hub_name
from cod_jax.storage import checkpoints
from cod_jax.storage.run_folder import RunFolder
from cod_jax.storage.saved_model import SavedModel, read_model
from cod_jax.training.initialization import random_variables
from cod_jax.training.learner import Learner
from cod_jax.trees import Tree
from input_pipeline.errors import UserError


@dataclasses.dataclass(frozen=True)
class Start:
    """Variables on the host, and where they came from.

    Attributes:
        pretrained: The fingerprint of the pretrained weights among them.
        photos: The record of the photos that they have been trained on already, if there is one.
        optimizer: The optimiser's saved state, when a run resumes.
    """

    trained: Tree
    frozen: Tree
    pretrained: str | None
    photos: np.ndarray | None = None
    optimizer: Weights | None = None

    def record_of(self, photos: np.ndarray) -> np.ndarray:
        """All the photos that the weights will have seen, once they have been trained on `photos`."""
        if self.photos is None:
            return photos
        return self.photos if self.optimizer is not None else np.concatenate([self.photos, photos])


def new_start(learner: Learner) -> Start:
    config, shapes = learner.config, trees.flatten(learner.shapes)
    if config.init_from:
        saved = starting_model(config)
        if misfits := trees.misfits(trees.flatten(saved.variables), shapes):
            raise UserError(
                f"{config.init_from} is another network than this config's: {misfits[0]} does not fit.\n"
                "Use the preset and the model.* and preprocess.* fields that it was trained with."
            )
        return Start(*learner.split(saved.variables), saved.pretrained_fingerprint, saved.training_photos())
    pretrained = learner.spec.pretrained(config, "")
    if unfit := [name for name in trees.misfits(pretrained, shapes) if name in pretrained]:
        raise UserError(f"The pretrained {unfit[0]} does not fit the network.")
    # Under remat the initialisers would be traced, and draw other numbers.
    network = learner.spec.network(from_saved(flat_fields(config) | {"remat": False}), learner.dtype)
    random = random_variables(network, learner.image_shape, config.seed)
    variables = trees.merge(random, trees.unflatten(pretrained))
    return Start(*learner.split(variables), trees.fingerprint(pretrained) if pretrained else None)


def restored_start(run: RunFolder, step: int) -> Start:
    return Start(
        checkpoints.restore_variables(run, step),
        trees.unflatten(run.frozen()),
        run.record()["fingerprints"]["pretrained"],
        run.training_photos(),
        checkpoints.restore_optimizer(run, step),
    )


def starting_model(config: ConfigDict) -> SavedModel:
    """The model that `init_from` names."""
    source = config.model.get("pretrained", "")
    return read_model(config.init_from, backbone="" if is_hub_name(source) else source)

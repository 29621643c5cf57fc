"""The weights that a run starts from, and which of them it may change."""

import flax.linen as nn
from ml_collections import ConfigDict

from cod_jax import trees
from cod_jax.config import preprocessing_of
from cod_jax.hub import is_hub_name
from cod_jax.inference.loading import read_model
from cod_jax.spec import ModelSpec
from cod_jax.training.initialization import random_variables
from cod_jax.trees import Tree
from input_pipeline.errors import UserError


def starting_variables(
    spec: ModelSpec, config: ConfigDict, network: nn.Module, shapes: Tree
) -> tuple[Tree, str | None]:
    """All the variables, and the fingerprint of the pretrained weights among them."""
    if config.init_from:
        saved = read_model(config.init_from, backbone=_local_backbone(config))
        if misfits := trees.misfits(trees.flatten(saved.variables), trees.flatten(shapes)):
            raise UserError(
                f"{config.init_from} is another network than this config's: {misfits[0]} does not fit.\n"
                "Use the preset and the model.* and preprocess.* fields that it was trained with."
            )
        return saved.variables, saved.pretrained_fingerprint
    pretrained = spec.pretrained(config, "")
    random = random_variables(network, preprocessing_of(config).shape, config.seed)
    if unfit := [name for name in trees.misfits(pretrained, trees.flatten(shapes)) if name in pretrained]:
        raise UserError(f"The pretrained {unfit[0]} does not fit the network.")
    return trees.merge(random, trees.unflatten(pretrained)), trees.fingerprint(pretrained) if pretrained else None


def _local_backbone(config: ConfigDict) -> str:
    source = config.model.get("pretrained", "")
    return "" if is_hub_name(source) else source


def split_frozen(spec: ModelSpec, config: ConfigDict, variables: Tree) -> tuple[Tree, Tree]:
    """The variables that train, and those that do not."""
    return (
        trees.select(variables, lambda path: not spec.frozen(config, path[1:])),
        trees.select(variables, lambda path: spec.frozen(config, path[1:])),
    )

"""Backbones by name. Each family has a file for its network, and one for its specs and published weights."""

from cod_jax.aliases import BACKBONE
from cod_jax.backbones.spec import ADAPTER_PREFIX, BackboneSpec
from cod_jax.registry import Registry

__all__ = ["ADAPTER_PREFIX", "AUTO", "BACKBONE", "BACKBONES", "BackboneSpec"]

AUTO = "auto"
"""As a source of weights, it means the backbone's own."""

BACKBONES: Registry[BackboneSpec] = Registry(
    "backbone",
    "cod_jax.backbones",
    {
        "res2net50": "cod_jax.backbones.resnet_specs:RES2NET50",
        "resnet50": "cod_jax.backbones.resnet_specs:RESNET50",
        "resnet18": "cod_jax.backbones.resnet_specs:RESNET18",
        "resnet_tiny": "cod_jax.backbones.resnet_specs:RESNET_TINY",
        "pvt_v2_b2": "cod_jax.backbones.pvt_specs:B2",
        "pvt_v2_b4": "cod_jax.backbones.pvt_specs:B4",
        "convnext_tiny": "cod_jax.backbones.convnext_specs:TINY",
        "convnext_small": "cod_jax.backbones.convnext_specs:SMALL",
        "convnext_base": "cod_jax.backbones.convnext_specs:BASE",
        "dinov2_small": "cod_jax.backbones.dinov2_specs:SMALL",
        "dinov2_base": "cod_jax.backbones.dinov2_specs:BASE",
        "dinov2_large": "cod_jax.backbones.dinov2_specs:LARGE",
    },
)

"""CAMO-UNet from standard to optimised, then the optimised one with focal loss and less each kind of attention."""

from typing import Any

from ml_collections import ConfigDict

from cod_jax.config import flat_fields, load_config


def get_config() -> ConfigDict:
    return load_config("camo_unet")


def get_sweep() -> dict[str, Any]:
    standard, target = flat_fields(get_config()), flat_fields(load_config("camo_unet_optimized"))
    optimized = {name: value for name, value in target.items() if value != standard[name]}
    rates = {name: value for name, value in optimized.items() if name.startswith("optimizer.")}
    variants = {
        "standard": {},
        "rates_only": rates,
        "cbam_only": {name: value for name, value in optimized.items() if name not in rates},
        "optimized": optimized,
        "focal_loss": optimized | {"loss.kind": "focal"},
        **{
            f"no_{kind}_attention": optimized | {f"model.{kind}_attention": False}
            for kind in ("spatial", "channel", "self")
        },
    }
    return {"variants": variants, "seeds": [0, 1, 2]}

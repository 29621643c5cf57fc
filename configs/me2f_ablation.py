"""Table 2 of the ME2FNet paper, with the paper's recipe. Each row is named by its number and its modules."""

from typing import Any

from ml_collections import ConfigDict

from cod_jax.config import load_config

LEFT_OUT = {
    "1_tem_ppm": ("rtem", "eem", "bgfm"),
    "2_tem_eem_ppm": ("rtem", "bgfm"),
    "3_tem_bgfm_ppm": ("rtem", "eem"),
    "4_tem_eem_bgfm_ppm": ("rtem",),
    "5_rtem_eem_bgfm": ("ppm",),
    "6_full": (),
}


def get_config() -> ConfigDict:
    return load_config("me2f")


def get_sweep() -> dict[str, Any]:
    variants = {row: {f"model.{module}": False for module in modules} for row, modules in LEFT_OUT.items()}
    return {"variants": variants, "seeds": [0, 1, 2]}

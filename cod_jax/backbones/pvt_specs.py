"""PVTv2 as a backbone, and its published weights: timm's, or the authors' own files."""

import functools

from cod_jax.backbones.pvt import PVTv2
from cod_jax.backbones.renaming import Rules, convert
from cod_jax.backbones.spec import BackboneSpec

_FROM_TIMM: Rules = {
    r"^stages\.(\d)\.": lambda stage: f"stage{int(stage[1]) + 1}_",
    r"_blocks\.": "_",
    r"_downsample\.": "_down.",
}
_FROM_AUTHORS: Rules = {
    r"^block(\d)\.": r"stage\1_",
    r"^norm(\d)": r"stage\1_norm",
    r"^patch_embed([2-4])": r"stage\1_down",
}
_FROM_BOTH: Rules = {
    r"^patch_embed1?": "stem",
    r"attn\.q\.": "query.",
    r"attn\.kv": "key_value",
    r"attn\.proj": "output",
    r"attn\.sr": "reduce",
    r"attn\.norm": "reduce_norm",
    r"(dwconv\.)+": "depthwise.",
    r"(mlp|proj)\.": "",
}
_convert = functools.partial(convert, rules={**_FROM_TIMM, **_FROM_AUTHORS, **_FROM_BOTH}, is_patches="/reduce/")


def _spec(weights: str, depths: tuple[int, ...]) -> BackboneSpec:
    network = functools.partial(PVTv2, depths)
    return BackboneSpec(network, (4, 8, 16, 32), weights, convert=_convert, options=("remat",), smallest_side=32)


B2 = _spec("timm/pvt_v2_b2.in1k", (3, 4, 6, 3))
B4 = _spec("timm/pvt_v2_b4.in1k", (3, 8, 27, 3))

"""ConvNeXt as a backbone, and its published weights: timm's, or the authors' own files."""

import functools

from cod_jax.backbones.convnext import ConvNeXt
from cod_jax.backbones.renaming import Rules, convert
from cod_jax.backbones.spec import BackboneSpec

_AUTHORS_TO_TIMM: Rules = {
    r"^downsample_layers\.0": "stem",
    r"^downsample_layers\.(\d)": r"stages.\1.downsample",
    r"^norm\.": "head.norm.",
    r"dwconv": "conv_dw",
    r"pwconv": "fc",
}
_FROM_TIMM: Rules = {
    r"^stages\.(\d)\.(blocks\.)?": lambda stage: f"stage{int(stage[1]) + 1}_",
    r"^stem\.0": "stem",
    r"^stem\.1": "stem_norm",
    r"downsample\.0": "down_norm",
    r"downsample\.1": "down",
    r"conv_dw": "depthwise",
    r"mlp\.": "",
    r"gamma": "scale",
}
_convert = functools.partial(convert, rules={**_AUTHORS_TO_TIMM, **_FROM_TIMM}, is_patches="stem/|_down/")


def _spec(weights: str, revision: str | None, depths: tuple[int, ...], width: int) -> BackboneSpec:
    network = functools.partial(ConvNeXt, depths, width)
    return BackboneSpec(network, (4, 8, 16, 32), weights, revision, _convert, options=("remat",), smallest_side=32)


TINY = _spec("timm/convnext_tiny.fb_in1k", "b43a6303c9fcf176d2d707478a128c2c91e93528", (3, 3, 9, 3), 96)
SMALL = _spec("timm/convnext_small.fb_in1k", None, (3, 3, 27, 3), 96)
BASE = _spec("timm/convnext_base.fb_in1k", None, (3, 3, 27, 3), 128)

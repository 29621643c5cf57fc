"""ME2FNet on DINOv2 in PyTorch, with the shipped model's neck and outline head."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from transformers import Dinov2Config, Dinov2Model

from benchmarks.peers.layers import ConvBN, up
from benchmarks.peers.me2f import ME2FNet

PATCH = 14
SIZES = {"dinov2_small": (384, 12, 6), "dinov2_base": (768, 12, 12), "dinov2_large": (1024, 24, 16)}


def stage_tokens(model: Dinov2Model, x: Tensor) -> list[Tensor]:
    """Normalised patch tokens after 1/2, 3/4 and all of the blocks, each (N, C, H / 14, W / 14)."""
    grid, depth = (x.shape[2] // PATCH, x.shape[3] // PATCH), model.config.num_hidden_layers
    # Calling the blocks avoids the hooks behind `output_hidden_states`, which could split a compiled graph.
    x, maps = model.embeddings(x), []
    for count, block in enumerate(model.encoder.layer, start=1):
        x = block(x)
        x = x[0] if isinstance(x, tuple) else x  # A tuple in transformers 4.
        if count in (depth // 2, 3 * depth // 4, depth):
            maps.append(model.layernorm(x[:, 1:]).unflatten(1, grid).permute(0, 3, 1, 2))
    return maps


def spread(x: Tensor, factor: int) -> Tensor:
    """A pixel shuffle, with the channels in our order."""
    return F.pixel_shuffle(x.unflatten(1, (factor**2, -1)).transpose(1, 2).flatten(1, 2), factor)


class Neck(nn.Module):
    def __init__(self, inputs: int, width: int, zoom: int) -> None:
        super().__init__()
        self.zoom = zoom
        self.last, self.all = ConvBN(inputs, 4 * width), ConvBN(3 * inputs, 4 * width)
        self.detail0 = ConvBN(3, width // 2, 3, stride=2)
        self.detail1 = ConvBN(width // 2, width, 3)
        self.detail2 = ConvBN(width, 2 * width, 3, stride=2)
        self.lateral3, self.lateral2 = ConvBN(4 * width, 2 * width), ConvBN(2 * width, width)
        self.subpatch = ConvBN(inputs + 4 * width, zoom**2 * width, relu=False)

    def forward(self, tokens: list[Tensor], x: Tensor) -> list[Tensor]:
        f4 = self.all(torch.cat(tokens, 1))
        pixels = F.interpolate(x, [2 * self.zoom * side for side in f4.shape[2:]], mode="bilinear")
        fine = self.detail1(self.detail0(pixels))
        coarse = self.detail2(fine)
        f3 = coarse + up(self.lateral3(f4), coarse)
        cells = spread(self.subpatch(torch.cat([tokens[0], f4], 1)), self.zoom)
        return [fine + up(self.lateral2(f3), fine) + cells, f3, f4, self.last(tokens[-1])]


class Outline(nn.Module):
    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.pixels, self.meaning = ConvBN(3, width, 3, stride=2), ConvBN(inputs, 4 * width, relu=False)
        self.first, self.second = ConvBN(width, width, 3), ConvBN(width, width, 3)
        self.correction = nn.Conv2d(width, 4, 1)

    def forward(self, level: Tensor, logits: Tensor, x: Tensor) -> Tensor:
        detail = self.pixels(F.interpolate(x, [4 * side for side in level.shape[2:]], mode="bilinear"))
        meaning = spread(self.meaning(level), 2)
        x = self.first(meaning + detail * meaning.sigmoid())
        correction = spread(self.correction(x + self.second(x)), 2)
        return up(logits, correction) + correction


class Dinov2ME2FNet(ME2FNet):
    """For images whose sides are multiples of 14."""

    def __init__(self, backbone: str, width: int, neck_zoom: int, outline_width: int) -> None:
        super().__init__((width, 2 * width, 4 * width, 4 * width), width)
        hidden, depth, heads = SIZES[backbone]
        config = Dinov2Config(
            hidden_size=hidden,
            num_hidden_layers=depth,
            num_attention_heads=heads,
            image_size=37 * PATCH,
            patch_size=PATCH,
            attn_implementation="sdpa",
        )
        self.backbone, self.neck = Dinov2Model(config), Neck(hidden, width, neck_zoom)
        self.outline = Outline(width, outline_width)

    def features(self, x: Tensor) -> Sequence[Tensor]:
        return self.neck(stage_tokens(self.backbone, x), x)

    def finest(self, level: Tensor, x: Tensor) -> list[Tensor]:
        logits = self.head2(level)
        return [self.outline(level, logits, x), logits]

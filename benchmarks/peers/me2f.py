"""ME2FNet in PyTorch."""

import math
from collections.abc import Sequence

import timm
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from benchmarks.peers.layers import ConvBN, up


class RTEM(nn.Module):
    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.reduce = nn.ModuleList(ConvBN(inputs, width, relu=False) for _ in range(5))
        for i, k in ((2, 3), (3, 5), (4, 7)):
            self.add_module(f"branch{i}_row", ConvBN(width, width, (1, k), relu=False))
            self.add_module(f"branch{i}_column", ConvBN(width, width, (k, 1), relu=False))
            self.add_module(f"branch{i}_dilated", ConvBN(width, width, 3, dilation=k, relu=False))
        self.join = ConvBN(4 * width, width, 3, relu=False)

    def forward(self, x: Tensor) -> Tensor:
        b1 = self.reduce[1](x)
        b2 = self.branch2_dilated(self.branch2_column(self.branch2_row(self.reduce[2](x) + b1)))
        b3 = self.branch3_dilated(self.branch3_column(self.branch3_row(self.reduce[3](x) + b2)))
        b4 = self.branch4_dilated(self.branch4_column(self.branch4_row(self.reduce[4](x) + b3)))
        return F.relu(self.join(torch.cat([b1, b2, b3, b4], 1)) + self.reduce[0](x))


class EEM(nn.Module):
    def __init__(self, channels: Sequence[int], width: int) -> None:
        super().__init__()
        self.reduce2, self.reduce3, self.reduce4, self.reduce5 = (ConvBN(c, width) for c in channels)
        self.join = ConvBN(4 * width, 4 * width, 3)
        t = math.floor((math.log2(4 * width) + 1) / 2)
        k = t if t % 2 else t + 1
        self.attention = nn.Conv1d(1, 1, k, padding=k // 2, bias=False)
        self.edge = nn.Conv2d(4 * width, 1, 1)

    def forward(self, f2: Tensor, f3: Tensor, f4: Tensor, f5: Tensor) -> Tensor:
        levels = [self.reduce2(f2), up(self.reduce3(f3), f2), up(self.reduce4(f4), f2), up(self.reduce5(f5), f2)]
        x = self.join(torch.cat(levels, 1))
        gate = self.attention(x.mean((2, 3))[:, None]).sigmoid()
        return self.edge(x * gate[:, 0, :, None, None])


class PPM(nn.Module):
    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.reduce = ConvBN(inputs, width)
        self.bins1, self.bins2, self.bins3, self.bins6 = (ConvBN(width, width) for _ in range(4))
        self.join = ConvBN(5 * width, width, 3)

    def forward(self, x: Tensor) -> Tensor:
        x = self.reduce(x)
        levels = ((1, self.bins1), (2, self.bins2), (3, self.bins3), (6, self.bins6))
        return self.join(torch.cat([x] + [up(conv(F.adaptive_avg_pool2d(x, b)), x) for b, conv in levels], 1))


class MSCA(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.local_squeeze, self.global_squeeze = (ConvBN(width, width // 4) for _ in range(2))
        self.local_expand, self.global_expand = (ConvBN(width // 4, width, relu=False) for _ in range(2))

    def forward(self, x: Tensor) -> Tensor:
        overall = self.global_expand(self.global_squeeze(x.mean((2, 3), keepdim=True)))
        return torch.sigmoid(self.local_expand(self.local_squeeze(x)) + overall)


class BGFM(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.attention = MSCA(width)
        self.mix, self.output = ConvBN(width, width, 3), ConvBN(width, width, 3)

    def forward(self, low: Tensor, high: Tensor, edge: Tensor, context: Tensor) -> Tensor:
        high = up(high, low)
        total = low + high
        gate = self.attention(up(edge, low) * total + total)
        return self.output(self.mix(low * gate + high * (1 - gate)) + up(context, low))


class ME2FNet(nn.Module):
    """Returns the masks from fine to coarse, then the edge. A subclass supplies `features`."""

    clip_value = 0.5

    def __init__(self, channels: Sequence[int], width: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.tensor([0.485, 0.456, 0.406]).view(1, 3, 1, 1), persistent=False)
        self.register_buffer("std", torch.tensor([0.229, 0.224, 0.225]).view(1, 3, 1, 1), persistent=False)
        self.eem, self.ppm = EEM(channels, width), PPM(channels[-1], width)
        self.rtem2, self.rtem3, self.rtem4, self.rtem5 = (RTEM(c, width) for c in channels)
        self.bgfm2, self.bgfm3, self.bgfm4 = (BGFM(width) for _ in range(3))
        self.head2, self.head3, self.head4 = (nn.Conv2d(width, 1, 1) for _ in range(3))

    def features(self, x: Tensor) -> Sequence[Tensor]:
        raise NotImplementedError

    def finest(self, level: Tensor, x: Tensor) -> list[Tensor]:
        """The masks that the finest level and the image give."""
        return [self.head2(level)]

    def forward(self, images: Tensor) -> list[Tensor]:
        x = (images.to(self.mean.dtype) / 255 - self.mean) / self.std
        f2, f3, f4, f5 = self.features(x)
        edge = self.eem(f2, f3, f4, f5)
        gate, context = edge.sigmoid(), self.ppm(f5)
        x4 = self.bgfm4(self.rtem4(f4), self.rtem5(f5), gate, context)
        x3 = self.bgfm3(self.rtem3(f3), x4, gate, context)
        x2 = self.bgfm2(self.rtem2(f2), x3, gate, context)
        return [up(logits.float(), images) for logits in (*self.finest(x2, x), self.head3(x3), self.head4(x4), edge)]

    def loss(self, outputs: Sequence[Tensor], masks: Tensor, edges: Tensor) -> Tensor:
        pixels = (2, 3)
        edge = outputs[-1].sigmoid()
        total = 3 * (1 - (2 * (edge * edges).sum(pixels) + 1) / ((edge**2 + edges**2).sum(pixels) + 1))
        weights = 1 + 5 * (F.avg_pool2d(masks, 31, stride=1, padding=15) - masks).abs()
        for logits in outputs[:-1]:
            bce = F.binary_cross_entropy_with_logits(logits, masks, reduction="none")
            found = logits.sigmoid()
            overlap, both = (found * masks * weights).sum(pixels), ((found + masks) * weights).sum(pixels)
            total = total + (weights * bce).sum(pixels) / weights.sum(pixels) + 1 - (overlap + 1) / (both - overlap + 1)
        return total.mean()

    def optimizer(self, fused: bool | None) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), 1e-4, fused=fused)


class Res2NetME2FNet(ME2FNet):
    """The paper's network."""

    def __init__(self) -> None:
        super().__init__((256, 512, 1024, 2048), width=64)
        self.backbone = timm.create_model("res2net50d", pretrained=False, features_only=True, out_indices=(1, 2, 3, 4))

    def features(self, x: Tensor) -> Sequence[Tensor]:
        return self.backbone(x)

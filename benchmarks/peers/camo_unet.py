"""CAMO-UNet's standard form in PyTorch."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from benchmarks.peers.layers import ConvBN, up


class Residual(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.branches = nn.ModuleList(ConvBN(width, width, 3) for _ in range(2))

    def forward(self, x: Tensor) -> Tensor:
        return self.branches[0](x) + self.branches[1](x) + x


class Encoder(nn.Module):
    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.conv, self.residual = ConvBN(inputs, width, 3), Residual(width)

    def forward(self, x: Tensor) -> Tensor:
        return self.residual(self.conv(x))


class Decoder(nn.Module):
    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.projection = nn.Identity() if inputs == width else nn.Conv2d(inputs, width, 1)
        self.first, self.second = ConvBN(2 * width, width, 3), ConvBN(width, width, 3)

    def forward(self, x: Tensor, skip: Tensor) -> Tensor:
        return self.second(self.first(torch.cat([up(self.projection(x), skip) + skip, skip], 1)))


class SpatialAttention(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.conv = nn.Conv2d(2, 1, 7, padding=3)

    def forward(self, x: Tensor) -> Tensor:
        return x * self.conv(torch.cat([x.mean(1, keepdim=True), x.amax(1, keepdim=True)], 1)).sigmoid()


class ChannelAttention(nn.Module):
    def __init__(self, width: int, with_max: bool = False) -> None:
        super().__init__()
        self.with_max = with_max
        self.squeeze = nn.Linear(2 * width if with_max else width, width // 8)
        self.expand = nn.Linear(width // 8, width)

    def forward(self, x: Tensor) -> Tensor:
        pooled = torch.cat([x.mean((2, 3)), x.amax((2, 3))], 1) if self.with_max else x.mean((2, 3))
        return x * self.expand(F.relu(self.squeeze(pooled))).sigmoid()[:, :, None, None]


class SelfAttention(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.query, self.key, self.value = (nn.Linear(width, width // 8, bias=False) for _ in range(3))
        self.output = nn.Linear(width // 8, width)

    def forward(self, x: Tensor) -> Tensor:
        tokens = x.flatten(2).transpose(1, 2)[:, None]
        attended = F.scaled_dot_product_attention(self.query(tokens), self.key(tokens), self.value(tokens))
        return x + self.output(attended)[:, 0].transpose(1, 2).unflatten(2, x.shape[2:])


class CamoUNet(nn.Module):
    """For grayscale images."""

    clip_value = 0.0

    def __init__(self) -> None:
        super().__init__()
        self.encoder0, self.encoder1 = Encoder(1, 32), Encoder(32, 64)
        self.encoder2, self.encoder3 = Encoder(64, 128), Encoder(128, 256)
        self.skip0 = SpatialAttention()
        self.skip1, self.skip2, self.skip3 = (ChannelAttention(width) for width in (64, 128, 256))
        self.first4, self.second4 = ConvBN(256, 256, 3), ConvBN(256, 256, 3)
        self.recalibration4, self.self_attention4 = ChannelAttention(256, with_max=True), SelfAttention(256)
        self.decoder3, self.decoder2 = Decoder(256, 256), Decoder(256, 128)
        self.decoder1, self.decoder0 = Decoder(128, 64), Decoder(64, 32)
        self.head0 = nn.Conv2d(32 + 1, 1, 1)

    def forward(self, images: Tensor) -> list[Tensor]:
        inputs = images.to(self.head0.weight.dtype) / 255
        e0 = self.encoder0(inputs)
        e1 = self.encoder1(F.max_pool2d(e0, 2))
        e2 = self.encoder2(F.max_pool2d(e1, 2))
        e3 = self.encoder3(F.max_pool2d(e2, 2))
        x = self.self_attention4(self.recalibration4(self.second4(self.first4(F.max_pool2d(e3, 2)))))
        x = self.decoder2(self.decoder3(x, self.skip3(e3)), self.skip2(e2))
        x = self.decoder0(self.decoder1(x, self.skip1(e1)), self.skip0(e0))
        return [self.head0(torch.cat([x, inputs.to(x.dtype)], 1)).float()]

    def loss(self, outputs: Sequence[Tensor], masks: Tensor, edges: Tensor) -> Tensor:
        return F.binary_cross_entropy_with_logits(outputs[0], masks)

    def optimizer(self, fused: bool | None) -> torch.optim.Optimizer:
        groups = [
            {"params": [p for p in self.parameters() if p.ndim > 1], "weight_decay": 0.01},
            {"params": [p for p in self.parameters() if p.ndim == 1], "weight_decay": 0.0},
        ]
        return torch.optim.AdamW(groups, 1e-3, fused=fused)

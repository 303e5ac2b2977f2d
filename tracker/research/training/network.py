"""RTC-Net, a residual encoder-decoder, at the paper's size and at sizes that suit a CPU.

The attribute names of these modules are the initializer names in the ONNX weights. Renaming one
makes the existing weights unloadable.
"""

from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import nn
from torch.nn import functional


@dataclass(frozen=True)
class Preset:
    """The architecture of one network."""

    widths: tuple[int, ...]  # the channel count of each encoder level, from the finest
    in_channels: int = 3
    out_channels: int = 1
    # The slim variant has a strided stem, batch normalization and long skip connections.
    is_slim: bool = True
    skipped_levels: int = 0  # how many of the finest levels the slim decoder omits
    stem_stride: int = 2  # of the slim variant's first convolution


PRESETS = {
    "paper": Preset((64, 128, 256, 512), out_channels=2, is_slim=False),
    "slim": Preset((16, 32, 48, 64)),
    "anatomy": Preset((8, 16, 32, 48, 64), in_channels=5, out_channels=11, skipped_levels=2),
    "judge": Preset((16, 32, 48, 64, 80), out_channels=25, skipped_levels=2),
    "marks": Preset((16, 16, 32), stem_stride=4),
}


class RTCNet(nn.Module):
    """The network of one of `PRESETS`."""

    def __init__(self, preset: str = "slim") -> None:
        super().__init__()
        self.preset = PRESETS[preset]
        widths = self.preset.widths
        encoder_channels = pairwise((self.preset.in_channels, *widths))
        self.blocks = nn.ModuleList(
            _EncoderBlock(in_channels, out_channels, level, self.preset)
            for level, (in_channels, out_channels) in enumerate(encoder_channels)
        )
        self.head: nn.Module
        if self.preset.is_slim:
            decoder_widths = widths[self.preset.skipped_levels :][::-1]
            self.up = nn.ModuleList(
                _DecoderBlock(in_channels, out_channels)
                for in_channels, out_channels in pairwise(decoder_widths)
            )
            upscale = 1 if self.preset.skipped_levels else self.preset.stem_stride
            projection = nn.Conv2d(decoder_widths[-1], self.preset.out_channels * upscale**2, 1)
            self.head = nn.Sequential(projection, nn.PixelShuffle(upscale))
        else:
            self.up = nn.ModuleList(
                nn.ConvTranspose2d(in_channels, out_channels, kernel_size=4, stride=2, padding=1)
                for in_channels, out_channels in pairwise((widths[-1], *widths))
            )
            self.head = nn.Conv2d(widths[-1], self.preset.out_channels, 1)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        """Map (batch, channels, rows, columns) to logits; rows and columns are multiples of 32."""
        encoder_features: list[torch.Tensor] = []
        for level, block in enumerate(self.blocks):
            if level > 0:
                x = functional.max_pool2d(x, 2)
            x = block(x)
            encoder_features.append(x)

        if self.preset.is_slim:
            skips = reversed(encoder_features[:-1])
            for block, skip in zip(self.up, skips, strict=False):
                x = block(x, skip)
            # The landmark offsets need full precision.
            with torch.autocast(x.device.type, enabled=False):
                return self.head(x.float())

        x = functional.max_pool2d(x, 2)
        for block in self.up:
            x = block(x).relu_()
        # The softmax of two classes is the sigmoid of their difference.
        class_logits = self.head(x).float()
        return class_logits[:, 1:] - class_logits[:, :1]


class _EncoderBlock(nn.Module):
    """Two convolutions with a residual connection, and a third from level 2 on."""

    def __init__(self, in_channels: int, width: int, level: int, preset: Preset) -> None:
        super().__init__()
        is_slim = preset.is_slim
        is_stem = is_slim and level == 0
        stride = preset.stem_stride if is_stem else 1
        kernel_size = stride + 2
        self.a = _make_convolution(
            in_channels, width, kernel_size, has_batch_norm=is_slim, stride=stride
        )
        self.b = _make_convolution(width, width, 3, has_batch_norm=is_slim)
        self.skip = nn.Identity() if is_slim else nn.Conv2d(width, width, 1)
        self.c = _make_convolution(width, width, 3, has_batch_norm=is_slim) if level >= 2 else None

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = self.a(x).relu_()
        x = (self.b(x) + self.skip(x)).relu_()
        if self.c is not None:
            x = (self.c(x) + x).relu_()
        return x


class _DecoderBlock(nn.Module):
    """Upsampling by two, followed by the addition of the encoder's features of that size."""

    def __init__(self, in_channels: int, width: int) -> None:
        super().__init__()
        self.narrow = _make_convolution(in_channels, width, 1, has_batch_norm=True)
        self.mix = _make_convolution(width, width, 3, has_batch_norm=True)

    def forward(self, x: torch.Tensor, skip: torch.Tensor) -> torch.Tensor:
        x = functional.interpolate(self.narrow(x), scale_factor=2.0) + skip
        return self.mix(x).relu_()


def _make_convolution(
    in_channels: int, out_channels: int, kernel_size: int, *, has_batch_norm: bool, stride: int = 1
) -> nn.Module:
    padding = min(1, kernel_size - 1)
    convolution = nn.Conv2d(
        in_channels, out_channels, kernel_size, stride, padding, bias=not has_batch_norm
    )
    if has_batch_norm:
        return nn.Sequential(convolution, nn.BatchNorm2d(out_channels))
    return convolution

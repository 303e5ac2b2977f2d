"""The lesion network: a residual U-Net that segments every lesion type and grades the image."""

from itertools import pairwise
from typing import NamedTuple

import torch
from torch import nn
from torch.nn import functional

from tracker.records import LESION_TYPES

TYPE_COUNT = len(LESION_TYPES)
GRADE_THRESHOLDS = (1, 2, 3)  # Each grade logit is for "ICDR grade is at least this".
COLOUR_CHANNELS = 4
COLOUR_LEVEL = 2  # the encoder level whose stride equals that of the colour input
WIDTHS = (16, 32, 64, 96, 128)
HEAD_WIDTH = 32
# The dilation of each residual convolution, by level. The receptive field is about 8 mm.
DILATIONS = ((1,), (1,), (1, 1), (1, 1), (1, 2, 4, 1))
PRIOR_LOGIT = -7.0


class LesionLogits(NamedTuple):
    """The outputs of a lesion network."""

    pixels: torch.Tensor  # (batch, lesion types, rows, columns)
    grades: torch.Tensor  # (batch, grade thresholds)


def build_convolution(
    in_channels: int, out_channels: int, size: int = 3, *, stride: int = 1, dilation: int = 1
) -> nn.Sequential:
    """Build a convolution that is followed by batch normalization."""
    padding = dilation * (size - 1) // 2
    convolution = nn.Conv2d(in_channels, out_channels, size, stride, padding, dilation, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(out_channels))


class DecoderBlock(nn.Module):
    """Doubles the resolution, and adds the encoder's features of that resolution."""

    def __init__(self, in_channels: int, skip_channels: int, out_channels: int) -> None:
        super().__init__()
        self.projection = build_convolution(in_channels, skip_channels, 1)
        self.fusion = build_convolution(skip_channels, out_channels)

    def forward(self, features: torch.Tensor, skip: torch.Tensor) -> torch.Tensor:
        projected = self.projection(features)
        with torch.autocast(features.device.type, enabled=False):  # It would upsample in float32.
            upsampled = functional.interpolate(projected, scale_factor=2.0)
        return self.fusion(upsampled + skip).relu_()


class _ResidualStack(nn.Module):
    def __init__(self, width: int, dilations: tuple[int, ...]) -> None:
        super().__init__()
        self.layers = nn.ModuleList(
            build_convolution(width, width, dilation=dilation) for dilation in dilations
        )

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        for layer in self.layers:
            features = (layer(features) + features).relu_()
        return features


class _GradeHead(nn.Module):
    """Grades an image from its coarsest features and from the amount of each lesion type."""

    def __init__(self, in_channels: int, width: int = 32) -> None:
        super().__init__()
        self.projection = build_convolution(in_channels, width, 1)
        self.dropout = nn.Dropout(0.3)
        self.classifier = nn.Sequential(
            nn.Linear(2 * width + 2 * TYPE_COUNT, width),
            nn.ReLU(),
            nn.Linear(width, len(GRADE_THRESHOLDS)),
        )

    def forward(self, features: torch.Tensor, cell_logits: torch.Tensor) -> torch.Tensor:
        features = self.projection(features).relu()
        pooled = torch.cat([features.mean((2, 3)), features.amax((2, 3)) / 4], dim=1)
        peak_logits = cell_logits.amax((2, 3)) / 4
        log_amounts = torch.log(cell_logits.sigmoid().sum((2, 3)) + 0.1) / 2
        return self.classifier(torch.cat([self.dropout(pooled), peak_logits, log_amounts], dim=1))


class LesionNet(nn.Module):
    """Maps a frame's contrast and colour to `LesionLogits`.

    The frame's rows and columns must be multiples of 32.
    """

    def __init__(self) -> None:
        super().__init__()
        stem = build_convolution(3, WIDTHS[0], 4, stride=2)
        transitions = [build_convolution(fine, coarse) for fine, coarse in pairwise(WIDTHS)]
        self.transitions = nn.ModuleList([stem, *transitions])
        self.colour_stem = build_convolution(COLOUR_CHANNELS, WIDTHS[COLOUR_LEVEL])
        self.stacks = nn.ModuleList(map(_ResidualStack, WIDTHS, DILATIONS))
        skip_widths = WIDTHS[-2::-1]
        out_widths = (*skip_widths[:-1], HEAD_WIDTH)
        self.decoder = nn.ModuleList(map(DecoderBlock, WIDTHS[::-1], skip_widths, out_widths))
        self.head = nn.Conv2d(HEAD_WIDTH, 4 * TYPE_COUNT, 1)
        self.grade_head = _GradeHead(WIDTHS[-1])
        nn.init.constant_(self.head.get_parameter("bias"), PRIOR_LOGIT)

    def forward(self, contrast: torch.Tensor, colour: torch.Tensor) -> LesionLogits:
        skips = self._encode_frame(contrast, colour)
        coarsest = skips.pop()
        features = coarsest
        for block in self.decoder:
            features = block(features, skips.pop())
        subpixel_logits = self.head(features)
        cell_logits = functional.max_pool2d(subpixel_logits.detach(), 8)[:, ::4]
        grade_logits = self.grade_head(coarsest, cell_logits.float())
        pixel_logits = functional.pixel_shuffle(subpixel_logits, 2)
        return LesionLogits(pixel_logits.contiguous().float(), grade_logits.float())

    def _encode_frame(self, contrast: torch.Tensor, colour: torch.Tensor) -> list[torch.Tensor]:
        skips: list[torch.Tensor] = []
        for level, stack in enumerate(self.stacks):
            inputs = functional.max_pool2d(skips[-1], 2) if skips else contrast
            features = self.transitions[level](inputs)
            if level == COLOUR_LEVEL:
                features = features + self.colour_stem(colour)
            skips.append(stack(features.relu_()))
        return skips

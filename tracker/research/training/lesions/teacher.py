"""The teacher: a U-Net on a pretrained encoder that labels the images which have no masks."""

from itertools import pairwise

import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch import nn
from torch.nn import functional

from tracker.research.training.lesions.network import (
    GRADE_THRESHOLDS,
    PRIOR_LOGIT,
    TYPE_COUNT,
    DecoderBlock,
    LesionLogits,
    build_convolution,
)

ENCODER_REPOSITORY = "timm/convnext_tiny.fb_in22k_ft_in1k"
ENCODER_WIDTHS = (96, 192, 384, 768)
ENCODER_DEPTHS = (3, 3, 9, 3)
BLOCK_DROP_PROBABILITY = 0.1
DETAIL_WIDTH = 48


class _ChannelNorm(nn.LayerNorm):
    """Layer normalization over the channels of (batch, channels, rows, columns)."""

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        return super().forward(features.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)


class _EncoderBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.conv_dw = nn.Conv2d(width, width, 7, padding=3, groups=width)
        self.norm = nn.LayerNorm(width, 1e-6)
        self.mlp = nn.ModuleDict(
            {"fc1": nn.Linear(width, 4 * width), "fc2": nn.Linear(4 * width, width)}
        )
        self.gamma = nn.Parameter(torch.ones(width))

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        hidden = self.norm(self.conv_dw(features).permute(0, 2, 3, 1))
        residual = self.gamma * self.mlp["fc2"](functional.gelu(self.mlp["fc1"](hidden)))
        # Stochastic depth: each image skips the block with a small probability.
        scale = torch.ones_like(residual[:, :1, :1, :1])
        scale = functional.dropout(scale, BLOCK_DROP_PROBABILITY, self.training)
        return features + (scale * residual).permute(0, 3, 1, 2)


class _EncoderStage(nn.Module):
    def __init__(self, in_channels: int, width: int, depth: int) -> None:
        super().__init__()
        self.downsample = nn.Sequential()
        if in_channels != width:
            self.downsample.append(_ChannelNorm(in_channels, 1e-6))
            self.downsample.append(nn.Conv2d(in_channels, width, 2, 2))
        self.blocks = nn.Sequential(*(_EncoderBlock(width) for _ in range(depth)))

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        return self.blocks(self.downsample(features))


class _Encoder(nn.Module):
    """ConvNeXt-T (Z. Liu and colleagues, 2022). Attribute names are those of its weights file."""

    def __init__(self) -> None:
        super().__init__()
        width = ENCODER_WIDTHS[0]
        self.stem = nn.Sequential(nn.Conv2d(3, width, 4, 4), _ChannelNorm(width, 1e-6))
        channels = pairwise((width, *ENCODER_WIDTHS))
        self.stages = nn.ModuleList(
            _EncoderStage(in_channels, out_channels, depth)
            for (in_channels, out_channels), depth in zip(channels, ENCODER_DEPTHS, strict=True)
        )

    def load_pretrained_weights(self) -> None:
        weights = load_file(hf_hub_download(ENCODER_REPOSITORY, "model.safetensors"))
        self.load_state_dict({name: weights[name] for name in self.state_dict()})

    def forward(self, image: torch.Tensor) -> list[torch.Tensor]:
        features = self.stem(image)
        stage_outputs = []
        for stage in self.stages:
            features = stage(features)
            stage_outputs.append(features)
        return stage_outputs


class TeacherNet(nn.Module):
    """Has the interface of `LesionNet`, at about twenty times its cost. It predicts no grade."""

    def __init__(self, *, pretrained: bool) -> None:
        super().__init__()
        self.encoder = _Encoder()
        if pretrained:
            self.encoder.load_pretrained_weights()
        # The encoder starts at a stride of 4, which is too coarse for microaneurysms.
        self.detail = nn.Sequential(
            build_convolution(3, DETAIL_WIDTH, 4, stride=2),
            nn.ReLU(inplace=True),
            build_convolution(DETAIL_WIDTH, DETAIL_WIDTH),
            nn.ReLU(inplace=True),
        )
        self.skip_norms = nn.ModuleList(map(nn.BatchNorm2d, ENCODER_WIDTHS))
        skip_widths = (*ENCODER_WIDTHS[-2::-1], DETAIL_WIDTH)
        in_widths = ENCODER_WIDTHS[::-1]
        self.decoder = nn.ModuleList(map(DecoderBlock, in_widths, skip_widths, skip_widths))
        self.refinement = build_convolution(DETAIL_WIDTH, DETAIL_WIDTH)
        self.head = nn.Conv2d(DETAIL_WIDTH, 4 * TYPE_COUNT, 1)
        nn.init.constant_(self.head.get_parameter("bias"), PRIOR_LOGIT)

    def forward(self, contrast: torch.Tensor, colour: torch.Tensor) -> LesionLogits:
        upsampled = functional.interpolate(colour[:, :3], scale_factor=8.0, mode="bilinear")
        image = 1.5 * contrast + upsampled
        encoded = zip(self.skip_norms, self.encoder(image), strict=True)
        skips = [self.detail(contrast), *(norm(features) for norm, features in encoded)]
        features = skips.pop()
        for block in self.decoder:
            features = block(features, skips.pop())
        features = (self.refinement(features) + features).relu_()
        pixel_logits = functional.pixel_shuffle(self.head(features), 2).contiguous().float()
        return LesionLogits(pixel_logits, pixel_logits.new_zeros(len(image), len(GRADE_THRESHOLDS)))

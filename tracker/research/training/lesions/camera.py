"""Random camera effects on batches of (batch, 3, rows, columns) RGB images, as 0 to 255."""

import math
from typing import NamedTuple

import torch
from torch.nn import functional

BLUR_RADIUS_PX = 5
JPEG_BLOCK_PX = 8


def sample_uniform(images: torch.Tensor, low: float, high: float) -> torch.Tensor:
    """Draw one uniform number for each image, with the shape (batch, 1, 1, 1)."""
    return low + (high - low) * torch.rand(len(images), 1, 1, 1, device=images.device)


def sample_switch(images: torch.Tensor, probability: float) -> torch.Tensor:
    """Draw one bool for each image, with the shape (batch, 1, 1, 1)."""
    return sample_uniform(images, 0, 1) < probability


def sample_smooth_noise(images: torch.Tensor, cell_px: int) -> torch.Tensor:
    """Draw a (batch, 1, rows, columns) field of about unit deviation that varies over `cell_px`."""
    count, _, height, width = images.shape
    coarse_shape = (count, 1, height // cell_px + 2, width // cell_px + 2)
    coarse = torch.randn(coarse_shape, device=images.device)
    smooth = functional.interpolate(coarse, (height // 8, width // 8), mode="bicubic")
    return functional.interpolate(smooth, (height, width), mode="bilinear")


class ColourTransform(NamedTuple):
    """Another camera's channel crosstalk, haze, white balance, exposure and gamma."""

    green_to_red: torch.Tensor
    crosstalk: torch.Tensor
    haze: torch.Tensor
    input_level: torch.Tensor
    output_level: torch.Tensor
    gamma: torch.Tensor

    def apply_to(self, images: torch.Tensor) -> torch.Tensor:
        """Return `images` as the other camera would record them."""
        mixed = _mix_channels(images, self.green_to_red, self.crosstalk)
        relative = (mixed + self.haze) / (self.input_level + self.haze)
        return (relative.clamp(min=1e-3) ** self.gamma * self.output_level).clamp(max=255)


def sample_colour_transform(typical: torch.Tensor, probability: float) -> ColourTransform:
    """Draw a transform for retinas whose `typical` colours are (batch, 3, 1, 1)."""
    strength = sample_uniform(typical, 0.2, 1) * sample_switch(typical, probability)
    crosstalk = sample_uniform(typical, 0, 0.6) * strength
    green_to_red = crosstalk * sample_uniform(typical, 0, 2)
    level = _mix_channels(typical, green_to_red, crosstalk) + 1
    red = sample_uniform(typical, math.log(45), math.log(270)).exp()
    green = red * sample_uniform(typical, 0.2, 0.95)
    blue = green * sample_uniform(typical, 0.03, 0.95)
    gain = torch.cat([red, green, blue], dim=1) / level
    gain = gain.minimum(2 * gain[:, 1:2]) ** strength
    haze = sample_uniform(typical, -0.15, 0.35) * (0.7 + 0.6 * torch.rand_like(level))
    gamma = torch.exp(0.2 * strength * torch.randn_like(strength))
    return ColourTransform(
        green_to_red, crosstalk, haze * strength * level, level, gain * level, gamma
    )


def _mix_channels(
    images: torch.Tensor, green_to_red: torch.Tensor, crosstalk: torch.Tensor
) -> torch.Tensor:
    red, green, blue = images.split(1, dim=1)
    mixed = [red + green_to_red * green, green + 0.15 * crosstalk * red, blue + crosstalk * green]
    return torch.cat(mixed, dim=1)


def degrade_images(images: torch.Tensor, probability: float) -> torch.Tensor:
    """Blur, sharpen, add noise to and compress each image with the given probability."""
    is_degraded = sample_switch(images, probability)
    sigma_px = sample_uniform(images, math.log(0.5), math.log(2.2)).exp()
    is_blurred = is_degraded & sample_switch(images, 0.45)
    is_sharpened = is_degraded & ~is_blurred & sample_switch(images, 0.35)
    blur_amount = is_blurred.float() - is_sharpened * sample_uniform(images, 0.3, 1.5)
    images = torch.lerp(images, _blur_images(images, sigma_px), blur_amount)

    is_noisy = is_degraded & sample_switch(images, 0.6)
    deviation = -1.6 * sample_uniform(images, 0.01, 1).log()
    deviation = deviation.minimum(0.05 * images[:, 1:2].mean((2, 3), keepdim=True))
    grain = torch.randn_like(images)
    grain = torch.lerp(grain, grain[:, :1], sample_uniform(images, 0, 1))
    grain = _blur_images(grain, sample_uniform(images, 0.1, 0.9))
    images = images + grain * (deviation * is_noisy)

    is_compressed = is_degraded & sample_switch(images, 0.6)
    compressed = _compress_images(images, sample_uniform(images, 0.1, 0.8))
    return torch.where(is_compressed, compressed, images).clamp(0, 255).round()


def _blur_images(images: torch.Tensor, sigma_px: torch.Tensor) -> torch.Tensor:
    """Blur each image with its own Gaussian. `sigma_px` is (batch, 1, 1, 1)."""
    count, channels, height, width = images.shape
    offsets = torch.arange(-BLUR_RADIUS_PX, BLUR_RADIUS_PX + 1, device=images.device)
    kernels = (-0.5 * (offsets / sigma_px) ** 2).softmax(dim=3).repeat_interleave(channels, dim=0)
    planes = images.reshape(1, count * channels, height, width)
    planes = functional.pad(planes, [BLUR_RADIUS_PX] * 4, mode="replicate")
    planes = functional.conv2d(planes, kernels, groups=len(kernels))
    planes = functional.conv2d(planes, kernels.reshape(len(kernels), 1, -1, 1), groups=len(kernels))
    return planes.reshape(images.shape)


def _compress_images(images: torch.Tensor, coarseness: torch.Tensor) -> torch.Tensor:
    """Approximate JPEG with subsampled chroma. A `coarseness` of 1 is about quality 50."""
    red, green, blue = images.split(1, dim=1)
    luma = 0.299 * red + 0.587 * green + 0.114 * blue
    chroma = torch.cat([(red - luma) / 1.402, (blue - luma) / 1.772], dim=1)
    luma = _quantize_blocks(luma, coarseness)
    chroma = _quantize_blocks(functional.avg_pool2d(chroma, 2), 1.5 * coarseness)
    chroma = functional.interpolate(chroma, scale_factor=2.0, mode="bilinear")
    red = luma + 1.402 * chroma[:, :1]
    blue = luma + 1.772 * chroma[:, 1:]
    green = (luma - 0.299 * red - 0.114 * blue) / 0.587
    return torch.cat([red, green, blue], dim=1)


def _quantize_blocks(planes: torch.Tensor, coarseness: torch.Tensor) -> torch.Tensor:
    """Round the cosine transform of each block, in steps that grow with frequency."""
    frequencies = torch.arange(JPEG_BLOCK_PX, device=planes.device)
    basis = torch.cos(frequencies[:, None] * (frequencies + 0.5) * math.pi / JPEG_BLOCK_PX)
    basis = functional.normalize(basis, dim=1)
    basis = torch.kron(basis, basis)
    steps = 10 + 0.7 * (frequencies[:, None] + frequencies).flatten() ** 2
    steps = steps[:, None] * coarseness
    blocks = functional.pixel_unshuffle(planes, JPEG_BLOCK_PX)
    coefficients = basis @ blocks.reshape(*planes.shape[:2], len(basis), -1)
    quantized = basis.T @ ((coefficients / steps).round() * steps)
    return functional.pixel_shuffle(quantized.reshape(blocks.shape), JPEG_BLOCK_PX)

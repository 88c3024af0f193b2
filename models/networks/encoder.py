"""The view graph: one trunk pass per light, feeding the classifiers and MV-UNet's encoder."""

import torch
from timm.data.constants import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch import Tensor, nn
from torch.nn import functional

from models.networks.layers import convolution, double, logits
from models.networks.tblock import with_validity
from models.networks.trunk import Trunk

STRIDES_PX = (1, 2, 4, 8)
CHANNELS = (4, 12, 24, 48)
CLASSIFIER_STRIDE_PX = 8
_NARROWED_CHANNELS = (8, 24, 16, 48)
_LIGHT_CHANNELS = (8, 24, 48)
_PIXEL_CHANNELS = 8


def _halve(features: Tensor) -> Tensor:
    return functional.max_pool2d(features, 3, 2, 1)


class LightHead(nn.Module):
    """Narrows one light's trunk features, and scores each location from them alone."""

    def __init__(self, trunk_channels: list[int], kinds: int, classifiers: int) -> None:
        super().__init__()
        self.narrow = nn.ModuleList(
            convolution(wide, narrow, size=1)
            for wide, narrow in zip(trunk_channels, _NARROWED_CHANNELS, strict=True)
        )
        stem, detail, near, far = _NARROWED_CHANNELS
        _, middle, coarse = _LIGHT_CHANNELS
        self.middle = convolution(stem + detail, middle)
        self.context = convolution(far, far)
        self.coarse = convolution(middle + near + far, coarse)
        self.classifiers = nn.ModuleList(
            nn.Sequential(convolution(coarse, 48, size=1), logits(48, 1 + kinds, prior=-2))
            for _ in range(classifiers)
        )

    def forward(self, trunk_features: list[Tensor]) -> tuple[list[Tensor], Tensor]:
        stem, detail, near, far = (
            narrow(features) for narrow, features in zip(self.narrow, trunk_features, strict=True)
        )
        middle = self.middle(torch.cat([_halve(stem), detail], dim=1))
        coarse = self.coarse(torch.cat([_halve(middle), near, double(self.context(far))], dim=1))
        scores = torch.cat([classify(coarse) for classify in self.classifiers], dim=1)
        return [stem, middle, coarse], scores


class MergedLights(nn.Module):
    """MV-UNet's features of one view. The trunk blurs outlines, so raw pixels join in."""

    def __init__(self, lights: int) -> None:
        super().__init__()
        self.pixels = convolution(3 * lights + 1, _PIXEL_CHANNELS)
        inputs = [_PIXEL_CHANNELS, *(lights * channels for channels in _LIGHT_CHANNELS)]
        inputs[1] += _PIXEL_CHANNELS
        self.scales = nn.ModuleList(
            convolution(wide, narrow, size)
            for wide, narrow, size in zip(inputs, CHANNELS, (3, 3, 3, 1), strict=True)
        )

    def forward(self, pixels: Tensor, by_light: list[list[Tensor]]) -> list[Tensor]:
        detail = self.pixels(pixels)
        fine, middle, coarse = (list(scale) for scale in zip(*by_light, strict=True))
        inputs = [[detail], [_halve(detail), *fine], middle, coarse]
        return [
            scale(torch.cat(parts, dim=1)) for scale, parts in zip(self.scales, inputs, strict=True)
        ]


class ViewEncoder(nn.Module):
    mean: Tensor
    deviation: Tensor

    def __init__(
        self, trunk: Trunk, lights: int, kinds: int, segments: bool, classifiers_per_light: int
    ) -> None:
        super().__init__()
        self.trunk = trunk
        self.lights = nn.ModuleList(
            LightHead(trunk.channels, kinds, classifiers_per_light) for _ in range(lights)
        )
        self.merged = MergedLights(lights) if segments else None
        for name, values in (("mean", IMAGENET_DEFAULT_MEAN), ("deviation", IMAGENET_DEFAULT_STD)):
            self.register_buffer(name, 255 * torch.tensor(values).view(3, 1, 1), persistent=False)

    def forward(self, images: Tensor, valid: Tensor) -> tuple[Tensor, ...]:
        """From views × lights × rows × columns × 3 (0–255) and views × rows × columns.

        Gives the classifiers' logits, then MV-UNet's scales, each led by its validity.
        """
        valid = valid[:, None].float()
        normalised = [
            (images[:, light].permute(0, 3, 1, 2).float() - self.mean) / self.deviation * valid
            for light in range(len(self.lights))
        ]
        # Light by light is no slower than one batch, and needs the memory of only one.
        by_light, scores = zip(
            *(head(self.trunk(image)) for head, image in zip(self.lights, normalised, strict=True)),
            strict=True,
        )
        classified = with_validity(torch.cat(scores, dim=1), valid, CLASSIFIER_STRIDE_PX)
        if self.merged is None:
            return classified, valid
        scales = self.merged(torch.cat([*normalised, valid], dim=1), list(by_light))
        return classified, *(
            with_validity(features, valid, stride)
            for features, stride in zip(scales, STRIDES_PX, strict=True)
        )

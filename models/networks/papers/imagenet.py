"""Whole ImageNet networks and their inputs. The default model keeps only the first stages."""

from collections.abc import Sequence

import torch
from timm.data.constants import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch import Tensor, nn

from models.networks.trunk import Pretrained


class StackedLightsEncoder(Pretrained):
    """A ResNet that takes every light at once, three channels each."""

    def forward(self, pixels: Tensor) -> list[Tensor]:
        """Features at strides 2, 4, 8, 16 and 32."""
        return list(self.stages(pixels))[1:]

    def fitted(self, weights: dict[str, Tensor]) -> dict[str, Tensor]:
        lights = self.stages.state_dict()["conv1.weight"].shape[1] // 3
        return weights | {"conv1.weight": weights["conv1.weight"].repeat(1, lights, 1, 1) / lights}


class TrunkPerLight(Pretrained):
    stages: nn.ModuleList

    def train(self, mode: bool = True) -> "TrunkPerLight":
        """Batch statistics stay ImageNet's: a few tiles of one product would be a poor estimate."""
        return super().train(False)

    def fitted(self, weights: dict[str, Tensor]) -> dict[str, Tensor]:
        lights = range(len(self.stages))
        return {f"{light}.{name}": values for light in lights for name, values in weights.items()}


def normalised(
    images: Tensor,
    valid: Tensor,
    mean: Sequence[float] = IMAGENET_DEFAULT_MEAN,
    deviation: Sequence[float] = IMAGENET_DEFAULT_STD,
) -> Tensor:
    """From a view graph's inputs to views × lights × 3 × rows × columns, zero off the face."""
    centre, spread = 255 * torch.tensor([mean, deviation], device=images.device)
    pixels: Tensor = (images.float() - centre) / spread * valid[:, None, :, :, None].float()
    return pixels.permute(0, 1, 4, 2, 3)


def half_precision_in_training(module: torch.nn.Module, inputs: Tensor) -> torch.autocast:
    """Only on a GPU: most CPUs would be slower for it."""
    return torch.autocast("cuda", torch.bfloat16, enabled=module.training and inputs.is_cuda)

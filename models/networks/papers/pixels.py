"""The first paper's preprocessing: no background, and ImageNet's normalisation."""

from collections.abc import Sequence

import torch
from timm.data.constants import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch import Tensor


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

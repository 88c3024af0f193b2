"""The first paper's preprocessing: no background, and ImageNet's normalisation."""

import torch
from timm.data.constants import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch import Tensor


def normalised(images: Tensor, valid: Tensor) -> Tensor:
    """From a view graph's inputs to views × lights × 3 × rows × columns, zero off the face."""
    mean, deviation = (
        255 * torch.tensor(values, device=images.device)
        for values in (IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD)
    )
    pixels = (images.float() - mean) / deviation * valid[:, None, :, :, None].float()
    return pixels.permute(0, 1, 4, 2, 3)


def half_precision_in_training(module: torch.nn.Module, inputs: Tensor) -> torch.autocast:
    """Only on a GPU, where it doubles the speed."""
    return torch.autocast("cuda", torch.bfloat16, enabled=module.training and inputs.is_cuda)

"""The layers that the heads are made of."""

import torch
from torch import Tensor, nn
from torch.nn import functional


def convolution(inputs: int, outputs: int, size: int = 3, dilation: int = 1) -> nn.Sequential:
    padding = dilation * (size // 2)
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, size, padding=padding, dilation=dilation, bias=False),
        nn.BatchNorm2d(outputs),
        nn.ReLU(inplace=True),
    )


def logits(inputs: int, outputs: int, prior: float = 0) -> nn.Conv2d:
    layer = nn.Conv2d(inputs, outputs, 1)
    assert layer.bias is not None
    nn.init.constant_(layer.bias, prior)
    return layer


def double(features: Tensor) -> Tensor:
    return functional.interpolate(features, scale_factor=2.0, mode="bilinear")


def channels_last(features: Tensor) -> Tensor:
    """The layout that convolutions train in. Joining unlike layouts costs a slow copy each way."""
    return (
        features.contiguous(memory_format=torch.channels_last)
        if features.requires_grad
        else features
    )

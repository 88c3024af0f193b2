"""Gives a frozen ResNet the same outputs for less arithmetic."""

from itertools import pairwise

from torch import nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

# Weight decay left some published channels with weights a million times smaller than the rest.
_UNUSED_SHARE = 1e-5
# The runtimes work on this many channels at once, so fewer would be no quicker.
_CHANNELS_AT_ONCE = 8


def simplify(resnet: nn.Module) -> None:
    for block in list(resnet.modules()):
        _fold_batch_norms(block)
        chain = [layer for layer in block.children() if isinstance(layer, nn.Conv2d)]
        for first, second in pairwise(chain):
            _drop_unused_channels(first, second)


def _fold_batch_norms(block: nn.Module) -> None:
    for (name, layer), (next_name, following) in pairwise(list(block.named_children())):
        if isinstance(layer, nn.Conv2d) and isinstance(following, nn.BatchNorm2d):
            setattr(block, name, fuse_conv_bn_eval(layer, following).requires_grad_(False))
            setattr(block, next_name, nn.Identity())


def _drop_unused_channels(first: nn.Conv2d, second: nn.Conv2d) -> None:
    assert first.bias is not None
    size = first.weight.flatten(1).norm(dim=1) + first.bias.relu()
    effect = size * second.weight.transpose(0, 1).flatten(1).norm(dim=1)
    unused = int((effect < _UNUSED_SHARE * effect.max()).sum())
    kept = effect.argsort()[unused // _CHANNELS_AT_ONCE * _CHANNELS_AT_ONCE :].sort().values
    first.weight.data, first.bias.data = first.weight[kept], first.bias[kept]
    second.weight.data = second.weight[:, kept]
    first.out_channels = second.in_channels = len(kept)

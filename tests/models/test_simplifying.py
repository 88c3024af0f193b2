import copy

import pytest
import timm
import torch

from models.networks.trunk import simplify


@pytest.mark.parametrize("backbone", ["resnet18", "resnet50"])
def test_a_simplified_resnet_gives_the_same_features_with_fewer_channels(backbone):
    torch.manual_seed(0)
    resnet = timm.create_model(backbone, features_only=True, out_indices=(0, 1, 2)).eval()
    resnet.requires_grad_(False)
    for layer in resnet.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            for values in (layer.weight, layer.running_var):
                values.uniform_(0.5, 1)
            for values in (layer.bias, layer.running_mean):
                values.normal_(0, 0.2)
    block = resnet.layer1[0]
    block.conv2.weight[:, 3:13] = 0
    # This channel ignores its input, but its bias still matters.
    block.conv1.weight[20], block.bn1.bias[20] = 0, 2
    simplified = copy.deepcopy(resnet)
    simplify(simplified)
    assert len(simplified.layer1[0].conv1.weight) == 56
    assert not any(isinstance(layer, torch.nn.BatchNorm2d) for layer in simplified.modules())
    images = torch.randn(1, 3, 32, 32)
    torch.testing.assert_close(simplified(images), resnet(images), atol=1e-3, rtol=1e-3)

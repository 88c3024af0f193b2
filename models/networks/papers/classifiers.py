"""The second paper's classifiers: one network for each light, one answer for each tile."""

import timm
import torch
from torch import Tensor, nn
from torch.nn import functional

from models.evidence import UNSEEN_LOGIT
from models.networks.papers.imagenet import TrunkPerLight, half_precision_in_training, normalised

TILE_PX = 450
_CNN_FILTERS = 32
_CNN_POOLED_PX = 54
_CNN_UNITS = 128
_HEAD_UNITS = 1024
_POOLED_CHANNELS = 2048


def _dense(inputs: int, units: int, kinds: int) -> nn.Sequential:
    """Its outputs are OK, NOK and the kinds."""
    return nn.Sequential(nn.Linear(inputs, units), nn.ReLU(), nn.Linear(units, 2 + kinds))


def _three_layer_cnn(kinds: int) -> nn.Sequential:
    layers: list[nn.Module] = []
    for channels in (3, _CNN_FILTERS, _CNN_FILTERS):
        layers += [nn.Conv2d(channels, _CNN_FILTERS, 3), nn.ReLU(), nn.MaxPool2d(2)]
    flat = _CNN_FILTERS * _CNN_POOLED_PX**2
    return nn.Sequential(*layers, nn.Flatten(), _dense(flat, _CNN_UNITS, kinds))


class TileClassifiers(nn.Module):
    def __init__(self, backbone: str, lights: int, kinds: int) -> None:
        """Without a backbone, the three-layer CNN."""
        super().__init__()
        trunks = [
            timm.create_model(backbone, num_classes=0) if backbone else nn.Identity()
            for _ in range(lights)
        ]
        published = timm.get_pretrained_cfg(backbone) if backbone else None
        # Inception V3 learned from other levels than the ResNets.
        self._levels = (published.mean, published.std) if published else ()
        self.trunk = TrunkPerLight(backbone, nn.ModuleList(trunks)).eval()
        self.heads = nn.ModuleList(
            _dense(_POOLED_CHANNELS, _HEAD_UNITS, kinds) if backbone else _three_layer_cnn(kinds)
            for _ in range(lights)
        )

    def forward(self, images: Tensor, valid: Tensor) -> tuple[Tensor, ...]:
        pixels = normalised(images, valid, *self._levels)
        scores = []
        for light, (trunk, head) in enumerate(zip(self.trunk.stages, self.heads, strict=True)):
            with half_precision_in_training(self, pixels):
                outputs = head(trunk(pixels[:, light])).float()
            defect = outputs[:, 1:2] - outputs[:, :1]
            # As joint chances, the kinds of a tile that shows nothing never outbid another's.
            scores += [defect, outputs[:, 2:].log_softmax(dim=1) - functional.softplus(-defect)]
        return (spread_over_tile(torch.cat(scores, dim=1), valid),)


def spread_over_tile(scores: Tensor, valid: Tensor) -> Tensor:
    """Validity, then each score on every valid pixel, raised so that 0 is below them all."""
    valid = valid[:, None].float()
    # The floor must not stop a wrong answer from being corrected.
    raised = (scores.detach() - UNSEEN_LOGIT).clamp(min=1) + (scores - scores.detach())
    return torch.cat([valid, raised[:, :, None, None] * valid], dim=1)

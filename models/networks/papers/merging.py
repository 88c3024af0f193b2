"""Face graphs for networks that judge each view alone."""

import torch
from torch import Tensor, nn

from models.evidence import UNSEEN_LOGIT, Thresholds
from models.networks.tblock import Tile, warp
from models.runtime.manifest import Model
from models.runtime.scoring import SEEN_FROM


def _scores_by_view(inputs: tuple[Tensor, ...], stride_px: int) -> tuple[Tensor, Tensor]:
    """How well each view sees each cell of the tile, and its scores there."""
    warped = warp(inputs[0], 1, Tile(*inputs[1:]), stride_px)
    weight = warped[:, :, :1]
    return weight, warped[:, :, 1:] / weight.clamp(min=SEEN_FROM)


class FirstView(nn.Module):
    """Mono-view: each place is judged by the first view that sees it, and by no other."""

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        weight, logits = _scores_by_view(inputs, 1)
        sees = (weight >= SEEN_FROM).float()
        first = sees * (sees.cumsum(dim=1) < 1.5)
        return weight.amax(dim=1), (logits * first).sum(dim=1)


class MeanOfViews(nn.Module):
    """Late fusion: the mean logit of the views that see each place."""

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        weight, logits = _scores_by_view(inputs, 1)
        total = weight.sum(dim=1).clamp(min=SEEN_FROM)
        return weight.amax(dim=1), (logits * weight).sum(dim=1) / total


class WorstView(nn.Module):
    """For each light's tile classifier: a place is as bad as any tile that shows it."""

    def __init__(self, kinds: int) -> None:
        super().__init__()
        self._outputs = 1 + kinds

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        weight, scores = _scores_by_view(inputs, 1)
        worst = scores.amax(dim=1) + UNSEEN_LOGIT
        return weight.amax(dim=1), *torch.split(worst, self._outputs, dim=1)


def classifier_models(lights: list[str], thresholds: Thresholds) -> list[Model]:
    return [
        Model(name=f"classifier:{light}", stride_px=1, outline_from=None, thresholds=thresholds)
        for light in lights
    ]

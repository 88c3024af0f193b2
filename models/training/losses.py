"""What training asks of each model. Every crop counts alike, however small its flaw."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from models.evidence import UNSEEN_LOGIT
from models.runtime.manifest import Model

# Evidence this near a labelled flaw is taken to be about that flaw.
FLAW_REACH_PX = 16
_OUTLINE_BAND_PX = 4
_HARDEST = 8
_BLIND_LIGHT_WEIGHT = 0.15


class Assessment(NamedTuple):
    loss: Tensor
    alarms: Tensor
    """Crops × 1 × rows × columns: the worst model's logit at every place that is not a flaw."""
    wrong: Tensor


def assess_located(
    models: Sequence[Model], outputs: Sequence[Tensor], seen: Tensor, labels: Tensor
) -> Assessment:
    """For crops with masks. The first model is the segmenter, and the others are classifiers."""
    labels = labels.float() * seen
    flaw = labels > 0
    away = seen & (_spread(labels, FLAW_REACH_PX) == 0)
    band_labels = torch.where(flaw, labels, _spread(labels, _OUTLINE_BAND_PX))
    band = seen & (band_labels > 0)
    defect = outputs[0][:, :1]
    # A flaw and the band around it weigh alike, so that even odds stay on the true outline.
    errors = functional.binary_cross_entropy_with_logits(defect, flaw.float(), reduction="none")
    loss = 2 * _mean(errors, band) + _mean(errors, seen & ~band) + _false_alarms(defect, away)
    loss = loss + _naming(outputs[0], band_labels, band)
    alarms = defect.detach().masked_fill(~away, UNSEEN_LOGIT)

    stride = models[1].stride_px
    cell_labels = functional.max_pool2d(labels, stride)
    flaw_cells = cell_labels > 0
    away_cells = functional.avg_pool2d(away.float(), stride) == 1
    peaks = torch.stack([_worst(output[:, :1], flaw_cells, 1) for output in outputs[1:]])
    # A light that cannot show what another shows is mostly excused, or it would learn noise.
    weights = (peaks.sigmoid() / peaks.amax(dim=0).sigmoid()).detach().clamp(_BLIND_LIGHT_WEIGHT)
    for output, peak, weight in zip(outputs[1:], peaks, weights, strict=True):
        cells = output[:, :1]
        found = functional.softplus(-peak) * flaw_cells.flatten(1).any(dim=1)
        found = found / 2 + _mean(functional.softplus(-cells), flaw_cells) / 2
        found = found + _naming(output, cell_labels, flaw_cells)
        quiet = _mean(functional.softplus(cells), away_cells) + _false_alarms(cells, away_cells)
        loss = loss + (weight * found + quiet) / 2
        cell_alarms = cells.detach().masked_fill(~away_cells, UNSEEN_LOGIT)
        alarms = alarms.maximum(functional.interpolate(cell_alarms, scale_factor=stride))
    missed = flaw.flatten(1).any(dim=1) & (_worst(defect, flaw, 1) < 0)
    return Assessment(loss.mean(), alarms, missed | (alarms.flatten(1).amax(dim=1) > 0))


def assess_unlocated(model: Model, output: Tensor, seen: Tensor, defects: Tensor) -> Assessment:
    """For photographs with only a label: a classifier's worst few places must tell it."""
    cells = functional.avg_pool2d(seen.float(), model.stride_px) > 0.5
    defect = output[:, :1].masked_fill(~cells, UNSEEN_LOGIT)
    pooled = _worst(defect, cells, _HARDEST)
    defective = defects > 0
    loss = functional.binary_cross_entropy_with_logits(pooled, defective.float(), reduction="none")
    loss = loss + _mean(functional.softplus(defect), cells) * ~defective
    labels = defects.view(-1, 1, 1, 1).expand_as(defect)
    loss = loss + _naming(output, labels, (defect >= pooled.view(-1, 1, 1, 1)) & (labels > 0))
    alarms = functional.interpolate(defect.detach(), scale_factor=model.stride_px)
    return Assessment(loss.mean(), alarms, (pooled > 0) != defective)


def _spread(labels: Tensor, reach_px: int) -> Tensor:
    size = 2 * reach_px + 1
    across = functional.max_pool2d(labels, (1, size), 1, (0, reach_px))
    return functional.max_pool2d(across, (size, 1), 1, (reach_px, 0))


def _mean(values: Tensor, where: Tensor) -> Tensor:
    return (values * where).flatten(1).sum(dim=1) / where.flatten(1).sum(dim=1).clamp(min=1)


def _worst(logits: Tensor, where: Tensor, count: int) -> Tensor:
    kept = logits.masked_fill(~where, UNSEEN_LOGIT).flatten(1)
    return kept.topk(min(count, kept.shape[1])).values.mean(dim=1)


def _false_alarms(logits: Tensor, sound: Tensor) -> Tensor:
    """A part is judged by its worst place, which a mean over the crop would drown."""
    return functional.softplus(_worst(logits, sound, _HARDEST)) / 2


def _naming(output: Tensor, labels: Tensor, where: Tensor) -> Tensor:
    kinds = (labels[:, 0].long() - 1).clamp(min=0)
    errors = functional.cross_entropy(output[:, 1:], kinds, reduction="none")
    return _mean(errors[:, None], where) / 2

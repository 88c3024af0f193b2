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


class BatchLoss(NamedTuple):
    loss: Tensor
    alarms: Tensor
    """Crops × 1 × rows × columns: the worst model's logit at every place that is not a flaw."""
    wrong: Tensor


def assess_located(
    models: Sequence[Model], outputs: Sequence[Tensor], seen: Tensor, labels: Tensor
) -> BatchLoss:
    """For crops with masks. The first model is the segmenter, and the others are classifiers."""
    labels = labels.float() * seen
    away = seen & (dilated(labels, FLAW_REACH_PX) == 0)
    by_model = list(zip(models[1:], outputs[1:], strict=True))
    known = [output for model, output in by_model if not model.seeks_unfamiliar]
    seekers = [output for model, output in by_model if model.seeks_unfamiliar]
    stride = models[1].stride_px
    away_cells = functional.avg_pool2d(away.float(), stride) == 1
    loss = torch.zeros(len(labels), device=labels.device)
    if seekers:
        # They give every flaw the last kind. The other models are not taught synthetic flaws.
        last_kind = outputs[0].shape[1] - 1
        loss = _classifying(seekers, last_kind * labels.clamp(max=1), away_cells, stride)
        seen = seen & (labels != last_kind)
        labels = labels * seen
    loss = loss + _outlining(outputs[0], labels, seen, away)
    loss = loss + _classifying(known, labels, away_cells, stride)

    defect = outputs[0][:, :1].detach()
    cells = torch.stack([output[:, :1].detach() for output in outputs[1:]]).amax(dim=0)
    cell_alarms = cells.masked_fill(~away_cells, UNSEEN_LOGIT)
    alarms = defect.masked_fill(~away, UNSEEN_LOGIT)
    alarms = alarms.maximum(functional.interpolate(cell_alarms, scale_factor=stride))
    missed = any_pixel(labels > 0) & (_worst(defect, labels > 0, 1) < 0)
    return BatchLoss(loss.mean(), alarms, missed | any_pixel(alarms > 0))


def _outlining(output: Tensor, labels: Tensor, seen: Tensor, away: Tensor) -> Tensor:
    flaw, defect = labels > 0, output[:, :1]
    band_labels = torch.where(flaw, labels, dilated(labels, _OUTLINE_BAND_PX))
    band = seen & (band_labels > 0)
    # A flaw and the band around it weigh alike, so that even odds stay on the true outline.
    errors = functional.binary_cross_entropy_with_logits(defect, flaw.float(), reduction="none")
    loss = 2 * _mean(errors, band) + _mean(errors, seen & ~band) + _false_alarms(defect, away)
    # A part is judged by its worst place, so a flaw must stand out somewhere.
    sizeable = flaw.flatten(1).sum(dim=1) >= _HARDEST
    loss = loss + functional.softplus(-_worst(defect, flaw, _HARDEST)) * sizeable / 2
    return loss + _naming(output, band_labels, band)


def _classifying(outputs: Sequence[Tensor], labels: Tensor, away: Tensor, stride: int) -> Tensor:
    """For one classifier under each light. `away` is in their cells."""
    labels = functional.max_pool2d(labels, stride)
    flaw = labels > 0
    peaks = torch.stack([_worst(output[:, :1], flaw, 1) for output in outputs])
    # A light that cannot show what another shows is mostly excused, or it would learn noise.
    weights = (peaks.sigmoid() / peaks.amax(dim=0).sigmoid()).detach().clamp(_BLIND_LIGHT_WEIGHT)
    losses = []
    for output, peak, weight in zip(outputs, peaks, weights, strict=True):
        cells = output[:, :1]
        found = functional.softplus(-peak) * any_pixel(flaw) + _mean(
            functional.softplus(-cells), flaw
        )
        found = found / 2 + _naming(output, labels, flaw)
        quiet = _mean(functional.softplus(cells), away) + _false_alarms(cells, away)
        losses.append((weight * found + quiet) / 2)
    return torch.stack(losses).sum(dim=0)


def assess_unlocated(model: Model, output: Tensor, seen: Tensor, defects: Tensor) -> BatchLoss:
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
    return BatchLoss(loss.mean(), alarms, (pooled > 0) != defective)


def dilated(labels: Tensor, reach_px: int) -> Tensor:
    """The highest label within reach, in steps that double: a wide pooling is far slower."""
    spread, span_px = functional.pad(labels, (reach_px,) * 4), 1
    while step := min(span_px, 2 * reach_px + 1 - span_px):
        spread = spread[..., step:].maximum(spread[..., :-step])
        spread = spread[..., step:, :].maximum(spread[..., :-step, :])
        span_px += step
    return spread


def any_pixel(mask: Tensor) -> Tensor:
    return mask.flatten(1).any(dim=1)


def _mean(values: Tensor, where: Tensor) -> Tensor:
    return (values * where).flatten(1).sum(dim=1) / where.flatten(1).sum(dim=1).clamp(min=1)


def _worst(logits: Tensor, where: Tensor, count: int) -> Tensor:
    kept = logits.masked_fill(~where, UNSEEN_LOGIT).flatten(1)
    return kept.topk(min(count, kept.shape[1])).values.mean(dim=1)


def _false_alarms(logits: Tensor, sound: Tensor) -> Tensor:
    """A part is judged by its worst place, which a mean over the crop would drown."""
    return functional.softplus(_worst(logits, sound, _HARDEST)) / 2


def _naming(output: Tensor, labels: Tensor, where: Tensor) -> Tensor:
    count = output.shape[1] - 1
    kinds = (labels[:, 0].long() - 1).clamp(0, count - 1)
    errors = functional.cross_entropy(output[:, 1:], kinds, reduction="none")
    return _mean(errors[:, None], where & (labels <= count)) / 2

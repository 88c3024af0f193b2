"""The papers' losses: plain cross-entropy, of each pixel or of each tile."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from models.evidence import UNSEEN_LOGIT
from models.runtime.manifest import Model
from models.training.losses import FLAW_REACH_PX, Assessment


def assess_pixels(
    _models: Sequence[Model], outputs: Sequence[Tensor], seen: Tensor, labels: Tensor
) -> Assessment:
    (output,) = outputs
    defect, flaw = output[:, :1], seen & (labels > 0)
    errors = functional.binary_cross_entropy_with_logits(defect, flaw.float(), reduction="none")
    errors = errors + _naming(output, labels) * flaw
    loss = (errors * seen).sum() / seen.sum().clamp(min=1)
    size, reach = 2 * FLAW_REACH_PX + 1, FLAW_REACH_PX
    near = functional.max_pool2d(flaw.float(), (1, size), 1, (0, reach))
    near = functional.max_pool2d(near, (size, 1), 1, (reach, 0)) > 0
    alarms = defect.detach().masked_fill(near | ~seen, UNSEEN_LOGIT)
    missed = _any(flaw) & ~_any(flaw & (defect > 0))
    return Assessment(loss, alarms, missed | _any(alarms > 0))


def assess_tiles(
    _models: Sequence[Model], outputs: Sequence[Tensor], seen: Tensor, labels: Tensor
) -> Assessment:
    """A tile is NOK if it shows any pixel of a flaw."""
    return _assess_each_light(outputs, seen, (labels * seen).flatten(1).amax(dim=1))


def assess_unlocated_tiles(
    _model: Model, output: Tensor, seen: Tensor, defects: Tensor
) -> Assessment:
    """Without a mask, a tile takes its photograph's label."""
    return _assess_each_light([output], seen, defects)


def _assess_each_light(outputs: Sequence[Tensor], seen: Tensor, labels: Tensor) -> Assessment:
    shown = _any(seen)
    area = seen.sum(dim=(2, 3)).clamp(min=1)
    defective = labels > 0
    losses, peaks = [], []
    for output in outputs:
        scores = (output * seen).sum(dim=(2, 3)) / area
        errors = functional.binary_cross_entropy_with_logits(
            scores[:, 0], defective.float(), reduction="none"
        )
        losses.append((errors + _naming(scores, labels[:, None])[:, 0] * defective) * shown)
        peaks.append(scores[:, 0])
    wrong = (torch.stack(peaks).amax(dim=0) > 0) != defective
    # One answer for a whole tile points at no place to crop again.
    no_alarms = torch.full_like(outputs[0][:, :1], UNSEEN_LOGIT)
    return Assessment(torch.stack(losses).sum(dim=0).mean(), no_alarms, wrong)


def _naming(output: Tensor, labels: Tensor) -> Tensor:
    """Zero where the data has one kind, as in the papers."""
    kinds = (labels[:, 0].long() - 1).clamp(min=0)
    return functional.cross_entropy(output[:, 1:], kinds, reduction="none")[:, None]


def _any(mask: Tensor) -> Tensor:
    return mask.flatten(1).any(dim=1)

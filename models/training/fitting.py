"""The training loop."""

import math
import os
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from pickle import UnpicklingError

import torch
from torch import Tensor
from torch.utils.data import DataLoader

from models.data.images import DataError
from models.networks.network import Network
from models.runtime.scoring import SEEN_FROM
from models.training.crops import Batches, CropBatch, cut
from models.training.examples import Example
from models.training.losses import BatchLoss, assess_located, assess_unlocated
from models.training.method import Method
from models.training.papers import paper_method
from models.training.sampling import CROP_PX, REAL_FLAWS, CropResult, Sampler, choose_mix

_WARM_UP_STEPS = 20
_COOL_DOWN_SHARE = 0.5
# At the full rate, the first steps would undo much of what trained weights know.
_FINE_TUNING_RATE_SHARE = 0.2
_DEFAULT_METHOD = Method(
    head_rate=3e-3,
    trunk_rate=1e-4,
    weight_decay=0.02,
    crop_px=CROP_PX,
    gpu_crops=40,
    cpu_crops=10,
    cut=cut,
    assess_located=assess_located,
    assess_unlocated=assess_unlocated,
)
# Blur would hide the finest synthetic flaws, and teach that soft spots are sound.
_SYNTHETIC_METHOD = replace(_DEFAULT_METHOD, cut=partial(cut, softened_share=0))
_AVERAGE_DECAY = 0.99
_CHECKPOINT_EVERY_S = 60


class RateSchedule:
    """A learning rate that has run its course when the steps or the time run out."""

    def __init__(self, steps: float, duration_s: float, step: int = 0, progress: float = 0) -> None:
        """Either limit may be infinite. A resumed run spends only its remaining share of time."""
        self.steps = steps
        self.step = step
        self.progress = progress
        self._duration_s = duration_s
        self._resumed_at = progress

    def advance(self, elapsed_s: float) -> None:
        self.step += 1
        by_time = self._resumed_at + elapsed_s / self._duration_s
        self.progress = min(max(self.progress, self.step / self.steps, by_time), 1)

    def wind_down(self) -> None:
        """Ends after half as many steps again."""
        self.steps = min(self.steps, math.ceil(1.5 * self.step))

    def rate(self) -> float:
        """As a share of the peak."""
        return min((self.step + 1) / _WARM_UP_STEPS, 1, (1 - self.progress) / _COOL_DOWN_SHARE)


class Trainer:
    def __init__(
        self,
        network: Network,
        examples: Sequence[Example],
        kinds: Sequence[str],
        seed: int,
        fine_tuning: bool = False,
    ) -> None:
        self.device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
        self._network = network.to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._examples = examples
        self._kinds = kinds
        self._seed = seed
        name = network.architecture.name
        if name == "shared_trunk":
            self._mix = choose_mix(examples, kinds)
            method = _SYNTHETIC_METHOD if "synthetic" in self._mix else _DEFAULT_METHOD
        else:
            self._mix, method = REAL_FLAWS, paper_method(name)
        self._method = method
        trunk = set(network.view.trunk.parameters())
        heads = [weights for weights in network.parameters() if weights not in trunk]
        tuned = [weights for weights in network.view.trunk.parameters() if weights.requires_grad]
        share = _FINE_TUNING_RATE_SHARE if fine_tuning else 1
        self._optimiser = torch.optim.AdamW(
            [
                {"params": heads, "peak": share * method.head_rate},
                {"params": tuned, "peak": share * method.trunk_rate},
            ],
            weight_decay=method.weight_decay,
        )
        self._trained = heads + tuned
        statistics = [b for b in network.head_weights().values() if b.is_floating_point()]
        if tuned:
            statistics += [b for b in network.view.trunk.buffers() if b.is_floating_point()]
        self._live = statistics + [weights.detach() for weights in tuned]
        self._averages = [weights.clone() for weights in self._live]

    def resume(self, checkpoint: Path, job: str, steps: float, duration_s: float) -> RateSchedule:
        """Resumes from the checkpoint if it is of this very job, else starts afresh."""
        if not checkpoint.exists():
            return RateSchedule(steps, duration_s)
        try:
            saved = torch.load(checkpoint, map_location=self.device, weights_only=True)
        except (OSError, EOFError, RuntimeError, UnpicklingError) as error:
            raise DataError(f"{checkpoint} is not a usable checkpoint. Move it away.") from error
        if saved["job"] != job:
            return RateSchedule(steps, duration_s)
        self._network.load_state_dict(saved["network"])
        self._optimiser.load_state_dict(saved["optimiser"])
        self._averages = saved["averages"]
        return RateSchedule(saved["steps"], duration_s, saved["step"], saved["progress"])

    def fit(
        self,
        schedule: RateSchedule,
        stop_when_mastered: bool,
        checkpoint: Path,
        job: str,
        on_progress: Callable[[float, str], None],
    ) -> None:
        """Leaves the network holding the running average of its weights."""
        on_gpu = self.device.type == "cuda"
        multi_view = len(self._examples[0].view_from_grid) > 1
        method = self._method
        crops = method.gpu_crops if on_gpu else method.cpu_crops // (2 if multi_view else 1)
        sampler = Sampler(
            self._examples, crops, (self._seed, schedule.step), method.crop_px, self._mix
        )
        loader = DataLoader(
            Batches(self._examples, self._kinds, method.cut),
            batch_size=None,
            sampler=sampler,
            num_workers=min(len(os.sched_getaffinity(0)) - 1, 12) if on_gpu else 0,
        )
        self._network.train()
        started_s = saved_s = time.monotonic()
        try:
            for batch in loader:
                if schedule.progress >= 1:
                    break
                loss = self._step(batch, sampler, schedule)
                schedule.advance(time.monotonic() - started_s)
                if stop_when_mastered and sampler.mastered():
                    schedule.wind_down()
                if time.monotonic() - saved_s > _CHECKPOINT_EVERY_S:
                    self._save(checkpoint, job, schedule)
                    saved_s = time.monotonic()
                detail = f"step {schedule.step}, loss {loss:.2f}, {sampler.error_rate():.0%} wrong"
                on_progress(schedule.progress, detail)
        finally:
            self._save(checkpoint, job, schedule)
        for live, average in zip(self._live, self._averages, strict=True):
            live.copy_(average)

    def _step(self, batch: CropBatch, sampler: Sampler, schedule: RateSchedule) -> float:
        for group in self._optimiser.param_groups:
            group["lr"] = group["peak"] * schedule.rate()
        assessment = self._assess(batch)
        self._optimiser.zero_grad()
        torch.autograd.backward(assessment.loss)
        torch.nn.utils.clip_grad_norm_(self._trained, 2)
        self._optimiser.step()
        decay = min(_AVERAGE_DECAY, schedule.step / (schedule.step + 10))
        torch._foreach_lerp_(self._averages, self._live, 1 - decay)
        for plan, result in zip(batch.plans, _results(batch, assessment), strict=True):
            sampler.learn(plan, result)
        return assessment.loss.item()

    def _assess(self, batch: CropBatch) -> BatchLoss:
        images, valid, slots, view_from_tile, labels, defects = (
            tensor.to(self.device)
            for tensor in (
                *(batch.images, batch.valid, batch.slots),
                *(batch.view_from_tile, batch.labels, batch.defects),
            )
        )
        features = [_by_crop(scale, slots) for scale in self._network.view(images, valid)]
        pixels = torch.arange(labels.shape[-1], device=self.device).float()
        seen, *outputs = self._network.face(*features, view_from_tile, pixels, pixels)
        seen = seen >= SEEN_FROM
        if batch.plans[0].purpose == "unlocated":
            return self._method.assess_unlocated(
                self._network.models[-1], outputs[-1], seen, defects
            )
        return self._method.assess_located(self._network.models, outputs, seen, labels)

    def _save(self, checkpoint: Path, job: str, schedule: RateSchedule) -> None:
        state = {
            "job": job,
            "network": self._network.state_dict(),
            "optimiser": self._optimiser.state_dict(),
            "averages": self._averages,
            "steps": schedule.steps,
            "step": schedule.step,
            "progress": schedule.progress,
        }
        unfinished = checkpoint.with_name(checkpoint.name + ".partial")
        torch.save(state, unfinished)
        unfinished.replace(checkpoint)


def _by_crop(features: Tensor, slots: Tensor) -> Tensor:
    return features.index_select(0, slots.flatten()).view(*slots.shape, *features.shape[1:])


def _results(batch: CropBatch, assessment: BatchLoss) -> list[CropResult]:
    side_px = assessment.alarms.shape[-1]
    alarms, flat = (values.cpu() for values in assessment.alarms.flatten(1).max(dim=1))
    in_tile = torch.stack([flat % side_px, flat // side_px, torch.ones_like(flat)], dim=1)
    places = (batch.grid_from_tile @ in_tile.double()[..., None])[..., 0].round().long()
    return [
        CropResult(alarm, (x, y), wrong)
        for alarm, (x, y, _), wrong in zip(
            alarms.tolist(), places.tolist(), assessment.wrong.tolist(), strict=True
        )
    ]

"""Where to crop. Flaws are rare and tiny, and so are the sound places that look like them."""

import math
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from models.runtime.manifest import UNFAMILIAR
from models.training.crops import CropPlan, Purpose
from models.training.examples import Example, FlawPixels
from models.windows import round_up

_Choice = TypeVar("_Choice")
Mix = tuple[Purpose, ...]

CROP_PX = 128
# Without a mask, a crop must be large enough to hold the flaw wherever it is.
_MAX_UNLOCATED_PX = 512
REAL_FLAWS: Mix = ("flaw", "anywhere", "flaw", "lookalike", "anywhere")
_SYNTHETIC: Mix = ("synthetic", "anywhere", "synthetic", "lookalike", "anywhere")
_BOTH: Mix = ("flaw", "anywhere", "synthetic", "flaw", "lookalike", "anywhere", "flaw", "synthetic")
_ALIGNMENT_PX = 16
_LOOKALIKE_FROM_LOGIT = -1.5
_RECENT_CROPS = 1000
_MASTERED_ERROR_RATE = 0.05
_MIN_PASSES = 3


@dataclass(frozen=True)
class CropResult:
    """The highest logit where a crop is sound or, if the flaw is unlocated, anywhere in it."""

    alarm: float
    place: tuple[int, int]
    wrong: bool
    """It missed its flaw or raised a false alarm, at even odds."""


def choose_mix(examples: Sequence[Example], kinds: Sequence[str]) -> Mix:
    """A few dozen real flaws teach a network to pass what is unlike them; synthetic ones do not.

    They need good photographs to be painted on. In a cell's views, each flaw is held against the
    limit of its kind, so only models that may call one unfamiliar learn from them.
    """
    if list(kinds) == [UNFAMILIAR]:
        return _SYNTHETIC
    paintable = any(example.is_photograph and not example.entry.defect for example in examples)
    return _BOTH if paintable or UNFAMILIAR in kinds else REAL_FLAWS


class Sampler:
    """An endless supply of batches, steered by what the networks got wrong."""

    def __init__(
        self,
        examples: Sequence[Example],
        crops_per_batch: int,
        seed: Sequence[int],
        crop_px: int = CROP_PX,
        mix: Mix = REAL_FLAWS,
    ):
        self._mix = mix
        self._examples = examples
        self._crops_per_batch = crops_per_batch
        self._random = np.random.default_rng(seed)
        self._located = [n for n, example in enumerate(examples) if example.located]
        self._unlocated = [n for n, example in enumerate(examples) if not example.located]
        self._good = [n for n, example in enumerate(examples) if not example.entry.defect]
        self._unlocated_share = len(self._unlocated) / max(len(examples) - len(self._good), 1)
        longest_px = max(max(example.grid_shape) for example in examples)
        self._side_px = min(crop_px, round_up(longest_px + 8, _ALIGNMENT_PX))
        self._unlocated_side_px = min(_MAX_UNLOCATED_PX, round_up(longest_px, _ALIGNMENT_PX))
        by_kind: dict[str, dict[int, list[FlawPixels]]] = defaultdict(lambda: defaultdict(list))
        for number, example in enumerate(examples):
            for flaw in example.flaws:
                by_kind[flaw.kind][number].append(flaw)
        self._flaws = [list(by_example.items()) for by_example in by_kind.values()]
        self._lookalikes: deque[tuple[int, tuple[int, int]]] = deque(maxlen=16 * crops_per_batch)
        self._suspects: dict[int, CropResult] = {}
        self._wrong: deque[bool] = deque(maxlen=_RECENT_CROPS)
        self._drawn = 0
        self._pixels_owed = _MIN_PASSES * sum(math.prod(e.grid_shape) for e in examples)

    def __iter__(self) -> Iterator[list[CropPlan]]:
        while True:
            if self._random.random() < self._unlocated_share:
                count = max(4, self._crops_per_batch * CROP_PX**2 // self._unlocated_side_px**2)
                yield [self._whole(slot) for slot in range(min(count, self._crops_per_batch))]
            else:
                yield [self._next_crop() for _ in range(self._crops_per_batch)]

    def learn(self, plan: CropPlan, result: CropResult) -> None:
        self._pixels_owed -= plan.side_px**2
        if plan.purpose != "lookalike":
            self._wrong.append(result.wrong)
        if self._examples[plan.example].located:
            if result.alarm > _LOOKALIKE_FROM_LOGIT:
                self._lookalikes.append((plan.example, result.place))
            return
        suspect = self._suspects.get(plan.example)
        if suspect is None or suspect.place == plan.centre or result.alarm > suspect.alarm:
            self._suspects[plan.example] = result

    def error_rate(self) -> float:
        """Among the latest crops."""
        return sum(self._wrong) / len(self._wrong)

    def mastered(self) -> bool:
        """Few crops are judged wrongly, and not merely because few have been seen."""
        enough = self._pixels_owed <= 0 and len(self._wrong) == _RECENT_CROPS
        return enough and self.error_rate() < _MASTERED_ERROR_RATE

    def _next_crop(self) -> CropPlan:
        self._drawn += 1
        purpose = self._mix[self._drawn % len(self._mix)]
        if purpose == "flaw":
            number, flaws = self._pick(self._pick(self._flaws))
            return self._near(number, self._random.choice(self._pick(flaws).places), purpose)
        if purpose == "lookalike" and self._lookalikes:
            slot = int(self._random.integers(len(self._lookalikes)))
            number, place = self._lookalikes[slot]
            # It comes back by itself for as long as it fools a network.
            del self._lookalikes[slot]
            return self._near(number, place, purpose)
        number = self._pick((purpose == "synthetic" and self._good) or self._located)
        x, y = self._random.choice(self._examples[number].places).tolist()
        if purpose == "synthetic":
            return CropPlan(number, (x, y), self._side_px, purpose, self._seed())
        return self._near(number, (x, y), "anywhere")

    def _near(self, number: int, place: Sequence[int], purpose: Purpose) -> CropPlan:
        reach = self._side_px // 3
        x, y = (place + self._random.integers(-reach, reach + 1, 2)).tolist()
        return CropPlan(number, (x, y), self._side_px, purpose, self._seed())

    def _whole(self, slot: int) -> CropPlan:
        number = self._pick(self._good if slot % 2 and self._good else self._unlocated)
        x, y = self._random.choice(self._examples[number].places).tolist()
        if number in self._suspects and self._random.random() < 0.7:
            x, y = self._suspects[number].place
        return CropPlan(number, (x, y), self._unlocated_side_px, "unlocated", self._seed())

    def _pick(self, choices: Sequence[_Choice]) -> _Choice:
        return choices[int(self._random.integers(len(choices)))]

    def _seed(self) -> int:
        return int(self._random.integers(2**63))

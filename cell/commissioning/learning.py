"""Makes a bundle from good parts: a reference, and networks that know their paint."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice, pairwise
from pathlib import Path
from statistics import median_low
from tempfile import TemporaryDirectory

from cell.commissioning.captures.folder import CaptureFolder
from cell.commissioning.captures.plan import CapturePlan
from cell.commissioning.collection.collecting import collection_store
from cell.commissioning.collection.good_parts import (
    REFERENCE_PARTS,
    TRAINING_PARTS,
    good_parts_batch,
    kept_good_parts,
)
from cell.commissioning.inspect_files import captures_at
from cell.commissioning.planting.detection import PLANTED_OVER_CLEAN, DetectionStudy
from cell.commissioning.planting.layout import PlantingArea
from cell.commissioning.planting.planter import Optics, can_plant
from cell.commissioning.planting.samples import Sampling
from cell.commissioning.planting.thresholds import MOST_RARE_LOGIT
from cell.commissioning.planting.training import PlantedTraining, why_untrainable
from cell.configuration.calibration import Calibration
from cell.configuration.recipe import Recipe
from cell.daemon.batches import BatchHost, run_batch
from cell.daemon.configuration import Configuration, RequestError
from cell.inspection.capture import CannotInspect, Capture
from cell.inspection.compatibility import mismatches
from cell.inspection.judgement import Verdict
from cell.inspection.paint.reference import learned_colours
from cell.inspection.preprocessing import Preprocessor
from cell.inspection.reference.learning import (
    FEWEST_PARTS,
    LearnedReference,
    Parts,
    learn_reference,
    odd_against,
)
from cell.qualification.known_parts import UNNAMED_CAPTURE
from cell.records.replay import StoredInspection
from drivers.device import Provenance
from models.data.entries import DataEntry, DataSet
from models.data.images import DataError
from models.runtime.bundle import Bundle, BundleError, require_replaceable
from models.runtime.detector import Detector
from models.runtime.reference import write_with_reference
from models.training.options import can_train

_HELD_OUT_SHARE = 0.3
_USABLE_SHARE, _REFERENCE_SHARE, _MOST_REFERENCE_SHARE = 0.95, 0.4, 0.75
"""Of the time allowed."""
_STUDY_SHARE, _MOST_STUDY_SHARE = 0.3, 0.6
"""Of what the reference leaves: usually, and if a single inspection takes longer."""
_TIMED_VIEWS, _REFERENCE_OVER_MEASURING = 6, 2.6

Tell = Callable[[str], None]


@dataclass(frozen=True)
class GoodPart:
    name: str
    """By which a person can find it again."""
    captures: Callable[[], Iterator[Capture]]
    simulated: bool
    part_id: str | None = None

    @classmethod
    def of(cls, stored: StoredInspection) -> "GoodPart":
        record = stored.record
        return cls(record.part_id, stored.captures, record.simulated, record.part_id)


@dataclass(frozen=True)
class Learned:
    bundle: Bundle
    parts: list[str]
    """The names of those that it was learned from, or that set its thresholds."""
    reference: LearnedReference
    held_out: Sequence[str] = ()
    """Those among them that set the thresholds. None if the networks were only copied."""
    study: DetectionStudy | None = None
    doubts: Sequence[str] = ()

    @property
    def colours(self) -> int:
        return learned_colours(self.reference.arrays)

    def warnings(self) -> Iterator[str]:
        for name, reason in self.reference.odd.items():
            yield f"{name} is not like the rest, and was left out: {reason}"
        areas = [
            f"{mm2:,.0f} mm² of {face}" for face, mm2 in self.reference.coarse_mm2.items() if mm2
        ]
        if areas:
            yield (
                "good parts vary so much that a dent at the limit may go unnoticed on"
                f" {', '.join(areas)}"
            )
        yield from self.doubts
        for name, outcome in self.study.good_parts.items() if self.study else ():
            if outcome.verdict is not Verdict.OK:
                yield f"the held-out part {name} is {outcome.verdict}: {outcome.reason}"


@dataclass(frozen=True)
class _Taught:
    parts: Sequence[GoodPart]
    reference: LearnedReference
    part_s: float
    """What it took for each of them."""


@dataclass(frozen=True)
class _Budget:
    minutes: float
    started_s: float

    @property
    def deadline_s(self) -> float:
        return self.started_s + self._usable_s

    @property
    def _usable_s(self) -> float:
        return 60 * self.minutes * _USABLE_SHARE

    def reference_parts(self, part_s: float) -> int:
        """How many there is time for. Up to a handful come before training.

        Fewer understate how good parts vary, and then good parts are rejected.
        """
        usual, most = (
            int(share * self._usable_s / part_s)
            for share in (_REFERENCE_SHARE, _MOST_REFERENCE_SHARE)
        )
        return max(usual, min(most, REFERENCE_PARTS), FEWEST_PARTS)

    def doubts(self, taught: _Taught, teachable: int, part_s: float) -> Iterator[str]:
        if len(taught.parts) < teachable:
            needed = part_s * teachable / _REFERENCE_SHARE / _USABLE_SHARE / 60
            yield (
                f"there was time to learn from only the first {len(taught.parts)} parts."
                f" All {teachable} would take about --minutes {needed + 1:.0f}"
            )
        if (took := (time.monotonic() - self.started_s) / 60) > self.minutes:
            yield f"the least that it could do took {took:.1f} minutes"


@dataclass(frozen=True)
class Learning:
    recipe: Recipe
    calibration: Calibration | None
    networks: Bundle
    out: Path
    minutes: float = 0
    """For the whole run. With none, the networks are copied, and the reference takes its time."""
    labelled: Sequence[DataEntry] = ()
    """Samples with real flaws."""
    trunk_weights: Path | None = None

    def __post_init__(self) -> None:
        """Raises RequestError or BundleError now, before anyone has loaded a part."""
        if not all(side.has_geometry for side in self.recipe.sides):
            raise RequestError(
                f"recipe {self.recipe.name} takes plain photographs, which have no reference."
                " Use `cell train --good-only`"
            )
        for problem in mismatches(self.recipe, self.calibration, self.networks.manifest):
            raise BundleError(f"{problem}. Name other networks with --models")
        require_replaceable(self.out)

    @property
    def parts_wanted(self) -> int:
        return REFERENCE_PARTS if self.why_untrained(TRAINING_PARTS) else TRAINING_PARTS

    def why_untrained(self, parts: int) -> str | None:
        """Why a run on so many good parts would only copy the networks, if it would."""
        if not self.minutes:
            return "--minutes is 0"
        if not can_train():
            return "the `train` extra is not installed"
        if not can_plant(self.recipe):
            return "flaws can be planted only under white lights and one phase_shift light"
        if parts <= FEWEST_PARTS:
            return f"that takes over {FEWEST_PARTS} good parts, and {TRAINING_PARTS} are better"
        return why_untrainable(self.networks.manifest, self.labelled)

    def forewarning(self, parts: int) -> str | None:
        """That the networks will only be copied. Raises RequestError if that wastes labels."""
        if (why := self.why_untrained(parts)) and self.labelled:
            raise RequestError(
                f"--labelled would have no effect, since the networks are not trained: {why}"
            )
        return why and (
            f"The networks are copied, not trained: {why}. Only the reference is learned, so"
            " the thresholds stay as they are, and what the bundle can find is not measured"
        )

    def run(self, parts: Sequence[GoodPart], tell: Tell) -> Learned:
        """Raises CannotInspect if too few of them are usable and alike, and then writes nothing."""
        budget = _Budget(self.minutes, time.monotonic())
        if self.why_untrained(len(parts)):
            return self._copied(parts, tell)
        held_out_count = min(round(_HELD_OUT_SHARE * len(parts)), len(parts) - FEWEST_PARTS)
        teachable, held_out = parts[:-held_out_count], parts[-held_out_count:]
        part_s = self._reference_part_s(parts[0])
        taught = self._timed_reference(teachable, budget.reference_parts(part_s), tell)
        if taught is None:
            # Those that were to be held out step in too, which leaves none to set thresholds by.
            learned = self._copied(parts, tell)
            return replace(learned, doubts=["no network was trained, for lack of good parts"])
        learned = self._trained_or_copied(taught, held_out, budget.deadline_s, tell)
        for_time = budget.doubts(taught, len(teachable), part_s)
        return replace(learned, doubts=[*learned.doubts, *for_time])

    def _copied(self, parts: Sequence[GoodPart], tell: Tell) -> Learned:
        return self._written(self.networks, parts, self._reference(parts, tell))

    def _timed_reference(
        self, teachable: Sequence[GoodPart], affordable: int, tell: Tell
    ) -> _Taught | None:
        """From as many as there is time for or, if too few of those are alike, from all."""
        for count in sorted({min(affordable, len(teachable)), len(teachable)}):
            started_s, teaching = time.monotonic(), teachable[:count]
            with suppress(CannotInspect):
                reference = self._reference(teaching, tell)
                return _Taught(teaching, reference, (time.monotonic() - started_s) / count)
        return None

    def _trained_or_copied(
        self, taught: _Taught, held_out: Sequence[GoodPart], deadline_s: float, tell: Tell
    ) -> Learned:
        # A flaw on one of these would lift the thresholds above its like.
        arrays = taught.reference.arrays
        odd = odd_against(*self._setup, _by_name(held_out), self._mm_per_px, arrays)
        reference = replace(taught.reference, odd=taught.reference.odd | odd)
        try:
            return self._trained(taught.parts, held_out, reference, taught.part_s, deadline_s, tell)
        except (CannotInspect, DataError, BundleError) as error:
            # The parts have been loaded, and their reference is worth keeping.
            learned = self._written(self.networks, taught.parts, reference)
            return replace(learned, doubts=[f"the networks were copied, not trained: {error}"])

    @property
    def _setup(self) -> tuple[Recipe, Calibration]:
        assert self.calibration is not None
        return self.recipe, self.calibration

    @property
    def _mm_per_px(self) -> float:
        assert self.networks.manifest.mm_per_px is not None
        return self.networks.manifest.mm_per_px

    def _reference_part_s(self, part: GoodPart) -> float:
        """How long the reference will take for each part, judging by a few views of one."""
        preprocessor, times_s = Preprocessor(*self._setup, self._mm_per_px), [time.monotonic()]
        for capture in islice(part.captures(), 1 + _TIMED_VIEWS):
            with suppress(CannotInspect):
                preprocessor.add(capture)
            times_s.append(time.monotonic())
        # The placement and each face's first view also pay for what is worked out only once.
        view_s = median_low(after_s - before_s for before_s, after_s in pairwise(times_s[1:]))
        views = sum(len(side.views) for side in self.recipe.sides)
        return _REFERENCE_OVER_MEASURING * view_s * views

    def _reference(self, parts: Sequence[GoodPart], tell: Tell) -> LearnedReference:
        def announced(number: int, part: GoodPart) -> Callable[[], Iterator[Capture]]:
            def captures() -> Iterator[Capture]:
                tell(f"[{number}/{len(parts)}] Reading {part.name}")
                return part.captures()

            return captures

        by_name = {part.name: announced(number, part) for number, part in enumerate(parts, 1)}
        return learn_reference(*self._setup, by_name, self._mm_per_px)

    def _written(
        self, networks: Bundle, parts: Sequence[GoodPart], reference: LearnedReference
    ) -> Learned:
        used = [part for part in parts if part.name not in reference.odd]
        bundle = write_with_reference(
            networks,
            reference.arrays,
            self.out,
            simulated=any(part.simulated for part in used),
            parts=[part.part_id for part in used if part.part_id],
        )
        return Learned(bundle, [part.name for part in used], reference)

    def _trained(
        self,
        teaching: Sequence[GoodPart],
        held_out: Sequence[GoodPart],
        reference: LearnedReference,
        judging_s: float,
        deadline_s: float,
        tell: Tell,
    ) -> Learned:
        """The reference has taken about as long over each part as judging it will."""
        teaching, held_out = (
            [part for part in some if part.name not in reference.odd]
            for some in (teaching, held_out)
        )
        if not held_out:
            raise DataError("no good part is left to set thresholds by. Give it more")
        parts, surface = [*teaching, *held_out], PlantingArea.of(self.recipe, self._mm_per_px)
        left_s, one_s = deadline_s - time.monotonic(), PLANTED_OVER_CLEAN * judging_s
        study_s = max(_STUDY_SHARE * left_s, one_s) if one_s < _MOST_STUDY_SHARE * left_s else 0
        optics = Optics(*self._setup, self._mm_per_px, reference.arrays)
        sampling = Sampling(optics, surface)
        # Beside the bundle, because the system's temporary folder is often held in memory.
        (beside := self.out.resolve().parent).mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(prefix=".learning-", dir=beside) as scratch:
            training = PlantedTraining(
                self.networks, sampling, surface, Path(scratch), self.trunk_weights, tell
            )
            ids = [part.part_id or f"{UNNAMED_CAPTURE}{n}" for n, part in enumerate(parts, 1)]
            networks = training.run(
                _by_name(teaching), _by_name(held_out), self.labelled, ids, deadline_s - study_s
            )
            learned = self._written(networks, parts, reference)
        study, detector = DetectionStudy(surface), Detector(learned.bundle)
        if study_s:
            # Having waited so long for it, a person wants the first inspection even if it is late.
            deadline_s = max(deadline_s, time.monotonic() + one_s + 1)
            study.run(optics, detector, _by_name(held_out), judging_s, deadline_s, tell)
        doubts = []
        if max(training.rare_logits.values()) > MOST_RARE_LOGIT:
            doubts.append(
                "good parts score nearly as high as thin scratches do, so some will go to review."
                " Clean the parts, or allow more --minutes"
            )
        if not study.trials:
            problem = study.refused[0] if study.refused else "it takes more --minutes"
            doubts.append(f"what the bundle can find was not measured: {problem}")
        return replace(
            learned,
            held_out=[part.name for part in held_out],
            study=study if study.trials else None,
            doubts=doubts,
        )


def _by_name(parts: Sequence[GoodPart]) -> Parts:
    return {part.name: part.captures for part in parts}


def with_flaws(found: DataSet) -> list[DataEntry]:
    """What of labelled data adds to planted flaws."""
    return [each for each in found.entries if each.defect and each.split != "test"]


def captured_parts(paths: Sequence[Path], plan: CapturePlan) -> list[GoodPart]:
    """Captures, or folders of them. One that is named twice counts once. Raises DataError."""

    def refuse(problem: str) -> None:
        raise DataError(problem)

    found = {each.resolve(): each for path in paths for each in captures_at(path, None, refuse)}
    folders = {str(path): CaptureFolder(path, plan) for path in found.values()}
    return [
        GoodPart(name, folder.captures, folder.provenance is not Provenance.REAL)
        for name, folder in folders.items()
    ]


@contextmanager
def parts_at_the_cell(
    configuration: Configuration, recipe: Recipe, count: int, keep: Path | None, host: BatchHost
) -> Iterator[list[GoodPart]]:
    """Asks for good parts, until the collection `keep` has `count` of them with these optics.

    Without one, their frames last as long as the block. Raises UnfinishedError.
    """
    # Not in /tmp, which may be memory: a large part's frames take hundreds of megabytes.
    data_dir = configuration.settings.storage.data_dir
    data_dir.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix="learning-", dir=data_dir) as scratch:
        with collection_store(configuration, recipe, keep or Path(scratch)) as store:
            stored = partial(kept_good_parts, store.records, recipe, configuration.calibration)
            batch = good_parts_batch(recipe, count - len(stored()))
            missing = len(batch.part_ids)
            host.tell(f"Learning from {count} good parts, of which {missing} are to be loaded")
            run_batch(configuration, store, batch, host)
            parts = [GoodPart.of(each) for each in stored()]
        yield parts

"""Trains the networks on good parts with planted flaws, and on any labelled real ones."""

import hashlib
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import cycle, islice
from pathlib import Path

import numpy as np

from cell.commissioning.planting.flaws import KINDS
from cell.commissioning.planting.layout import PlantingArea
from cell.commissioning.planting.samples import FaceSample, Sampling
from cell.commissioning.planting.thresholds import peaks_of, rare_logit, thresholds_above
from cell.inspection.capture import CannotInspect
from cell.inspection.judgement import RELIEF_KINDS
from cell.inspection.reference.learning import Parts
from models.data.entries import DataEntry
from models.data.images import DataError
from models.data.stored import LabelledSample
from models.runtime.bundle import HEAD_WEIGHTS, Bundle, write_manifest
from models.runtime.detector import Detector
from models.runtime.manifest import Manifest, TrainingOrigin
from models.training.examples import Example, prepare

PLANTED, ALSO_LABELLED = "planted flaws", "planted and labelled flaws"
"""As a manifest names its data."""
_HOLDING_OUT_SHARE, _PLANTING_SHARE, _LABELLED_SHARE = 0.06, 0.2, 0.15
"""Of the time."""
_MOST_PLANTINGS, _MOST_HELD_OUT_SAMPLINGS = 40, 6
_EXPORT_S, _LEAST_FITTING_S = 10, 5
_PROGRESS_EVERY_S = 20
FEWEST_STEPS = 150
"""After fewer, the networks are still those that they started as, and know no real paint."""


def why_untrainable(start: Manifest, labelled: Sequence[DataEntry]) -> str | None:
    architecture = start.architecture
    is_default = architecture.name == "shared_trunk" and not architecture.unfamiliar
    if not (is_default and architecture.segments and HEAD_WEIGHTS in start.files):
        return "only the default networks, trained with masks, can learn from planted flaws"
    if lost := sorted(set(start.kinds) - {*KINDS, *(entry.defect for entry in labelled)}):
        return f"they would forget the kind {lost[0]}. Name parts that have it with --labelled"
    if _knows_real_flaws(start) and not labelled:
        return "they would forget the real flaws that they know. Name those with --labelled"
    return None


def _knows_real_flaws(start: Manifest) -> bool:
    is_planted = start.provenance is not None and start.provenance.data_name == PLANTED
    return (start.simulated_by_reference or not start.simulated_only) and not is_planted


@dataclass(frozen=True)
class _InMemory:
    labelled: LabelledSample

    def load(self) -> LabelledSample:
        return self.labelled


@dataclass
class PlantedTraining:
    start: Bundle
    sampling: Sampling
    surface: PlantingArea
    scratch: Path
    """An empty folder, which is given the examples and the new networks."""
    trunk_weights: Path | None
    tell: Callable[[str], None]
    rare_logits: dict[str, float] = field(default_factory=dict)
    """By model, after the run: what a good part seldom reaches."""
    _random: np.random.Generator = field(default_factory=lambda: np.random.default_rng(0))
    _told_s: float = 0

    def run(
        self,
        teaching: Parts,
        held_out: Parts,
        labelled: Sequence[DataEntry],
        part_ids: Sequence[str],
        deadline_s: float,
    ) -> Bundle:
        """Its manifest says that it is not simulated; the caller knows.

        Raises CannotInspect, DataError or BundleError.
        """
        import torch

        from models.training.export import export
        from models.training.fine_tuning import inherited
        from models.training.retraining import retrain, with_more_kinds

        allowed_s, manifest = deadline_s - time.monotonic(), self.start.manifest
        self.tell(f"Holding out {', '.join(held_out)}")
        started_s = time.monotonic()
        sound = self._held_out(held_out, _HOLDING_OUT_SHARE * allowed_s)
        # Scoring them takes about twice as long as reading them did.
        finishing_s = _EXPORT_S + 2 * (time.monotonic() - started_s)
        real = self._labelled(labelled, _LABELLED_SHARE * allowed_s)
        if lost := set(manifest.kinds) - {*KINDS, *(kind for e in real for kind in e.kinds)}:
            raise DataError(f"No labelled {min(lost)} was read in time. Allow more --minutes")
        if _knows_real_flaws(manifest) and not real:
            raise DataError("No labelled flaw has a mask, so the real ones would be forgotten")
        planted = self._planted(teaching, _PLANTING_SHARE * allowed_s)
        new_kinds = {
            kind: _most_like(kind, manifest.kinds)
            for kind in (*KINDS, *(kind for each in real for kind in each.kinds))
            if kind not in manifest.kinds
        }
        network, kinds = with_more_kinds(self.start, new_kinds, self.trunk_weights)
        # However few the real flaws are, they are drawn as often as planted ones of their kind.
        examples = [*planted, *islice(cycle(real), max(len(real), len(planted)))]
        fitting_s = max(deadline_s - time.monotonic() - finishing_s, _LEAST_FITTING_S)
        self.tell(
            f"Training for {fitting_s:.0f} s on {sum(len(each.flaws) for each in planted)} planted"
            f" flaws and {sum(len(each.flaws) for each in real)} labelled ones"
        )
        steps = retrain(network, kinds, examples, fitting_s, self.scratch, self._progress)
        if steps < FEWEST_STEPS:
            raise DataError(f"There was time for only {steps} steps. Allow more --minutes")
        labelled_ids = {each.entry.part for each in real}
        origin = TrainingOrigin(
            data_name=ALSO_LABELLED if real else PLANTED,
            data_sha256=hashlib.sha256(b"".join(each.sha256 for each in examples)).hexdigest(),
            training_parts=len(teaching) + len(labelled_ids),
            validation_parts=len(held_out),
            seed=0,
            steps=steps,
            torch_version=str(torch.__version__),
            parts=(*part_ids, *labelled_ids),
            fingerprints=tuple(each.fingerprint for each in real),
        )
        changes = {
            "kinds": kinds,
            "models": network.models,
            "simulated_only": False,
            "simulated_by_reference": False,
            "validation": None,
            "provenance": inherited(origin, self.start),
        }
        (folder := self.scratch / "networks").mkdir()
        detector = export(network, manifest.model_copy(update=changes), folder)
        write_manifest(folder, self._with_thresholds(detector, sound))
        return Bundle.open(folder)

    def _progress(self, share: float, detail: str) -> None:
        if time.monotonic() - self._told_s > _PROGRESS_EVERY_S:
            self._told_s = time.monotonic()
            self.tell(f"Training {share:.0%}: {detail}")

    def _samplings(
        self, parts: Parts, with_flaws: bool, most: int, allowed_s: float
    ) -> Iterator[list[FaceSample]]:
        """Of each part in turn, and of one however long that takes."""
        deadline_s, usable, problem = time.monotonic() + allowed_s, False, ""
        for name in islice(cycle(parts), most):
            try:
                samples = self.sampling.of(parts[name](), self._random, with_flaws)
            except CannotInspect as error:
                self.tell(problem := f"{name} was passed over: {error.problem}")
                continue
            yield samples
            usable |= bool(samples)
            if usable and time.monotonic() > deadline_s:
                return
        if not usable:
            problem = problem or "No view of the good parts could be used"
            raise CannotInspect("too_few_parts", problem, "Give it other good parts")

    def _held_out(self, parts: Parts, allowed_s: float) -> list[FaceSample]:
        most = len(parts) if self.sampling.takes_every_view else _MOST_HELD_OUT_SAMPLINGS
        return [each for some in self._samplings(parts, False, most, allowed_s) for each in some]

    def _planted(self, parts: Parts, allowed_s: float) -> list[Example]:
        self.tell("Planting flaws")
        examples, lights = [], self.start.manifest.lights
        for samples in self._samplings(parts, True, _MOST_PLANTINGS, allowed_s):
            for each in samples:
                source = _InMemory(LabelledSample(each.sample, each.masks, lights, False))
                entry = DataEntry(Path(each.face), None, None, PLANTED, "train")
                example = self._prepared(replace(entry, source=source))
                if example.folder is None:
                    raise DataError(f"The disk of {self.scratch.parent} is too full to train")
                # Its pixels are on the disk now.
                examples.append(replace(example, entry=entry))
        return examples

    def _labelled(self, entries: Sequence[DataEntry], allowed_s: float) -> list[Example]:
        """The latest of each kind in turn, while there is time."""
        deadline_s, manifest = time.monotonic() + allowed_s, self.start.manifest
        later = [
            sum(other.defect == each.defect for other in entries[number + 1 :])
            for number, each in enumerate(entries)
        ]
        examples: list[Example] = []
        for number in np.argsort(later, kind="stable"):
            if later[number] and time.monotonic() > deadline_s:
                break
            example = self._prepared(entries[number])
            if (example.lights, example.mm_per_px) != (manifest.lights, manifest.mm_per_px):
                raise DataError(f"{example.entry.image}: its lights or pitch are not the recipe's")
            examples += [example] * example.located
        if len(examples) < len(entries):
            self.tell(
                f"warning: {len(entries) - len(examples)} of {len(entries)} labelled samples were"
                " left out, for lack of a mask or of time"
            )
        return examples

    def _prepared(self, entry: DataEntry) -> Example:
        return prepare([entry], self.scratch, lambda _: None, list(self.start.manifest.lights))[0]

    def _with_thresholds(self, detector: Detector, sound: Sequence[FaceSample]) -> Manifest:
        manifest, seen_mm2 = detector.bundle.manifest, 0.0
        peaks: dict[str, list[np.ndarray]] = {model.name: [] for model in manifest.models}
        for each in sound:
            grid = self.surface.grids[each.face]
            seen_mm2 += each.judged.sum() * grid.mm_per_px**2 * grid.face.area_scale
            for scores in detector.score(each.sample).maps:
                peaks[scores.model].append(peaks_of(scores, each.judged))
        parts_seen, models = seen_mm2 / self.surface.area_mm2, []
        for model in manifest.models:
            rare = self.rare_logits[model.name] = rare_logit(peaks[model.name], parts_seen)
            thresholds = thresholds_above(rare, model.outline_from is not None)
            models.append(model.model_copy(update={"thresholds": thresholds}))
        return manifest.model_copy(update={"models": models})


def _most_like(kind: str, known: Sequence[str]) -> str:
    alike = [each for each in known if (each in RELIEF_KINDS) == (kind in RELIEF_KINDS)]
    return "lack_of_paint" if "lack_of_paint" in alike else (alike or known)[0]

"""Puts labelled data through the code that judges parts in production, in several processes."""

import math
import multiprocessing
import os
import signal
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import cv2
import numpy as np

from cell.configuration.faces import Face
from cell.configuration.recipe import Recipe
from cell.evaluation.comparison import ComparedFace, Comparison, Labels, compare
from cell.evaluation.inspections import LabelledInspection, StoredFace
from cell.evaluation.measurements import read_measurements
from cell.inspection.capture import CannotInspect
from cell.inspection.faces import FaceResult, FaceViews, judge_face, judge_part
from cell.inspection.gauge.bending import fit_bending
from cell.inspection.grid import grid_in, grid_shape
from cell.inspection.inspector import PartInspector, judge_photograph
from cell.inspection.pixels import Mask
from cell.inspection.views import RegisteredView
from cell.records.errors import StorageError
from cell.records.record import Outcome
from models.data.entries import DataEntry, load
from models.data.images import DataError, refuse_all
from models.data.stored import LabelledSample
from models.evidence import FaceEvidence
from models.runtime.bundle import Bundle
from models.runtime.detector import Detector
from models.runtime.manifest import Manifest
from models.runtime.scoring import FaceScoring
from models.sample import PHOTOGRAPH_LIGHT, Sample

# Each reader holds a whole sample in memory, and each job the models too.
_MAX_READERS = 8
_DEFAULT_JOBS_AT_MOST = 4
_PICTURES_OF_EACH_MISTAKE = 8

Case = DataEntry | LabelledInspection


class _RecordingDetector(Detector):
    """Remembers each face that it judges, since a judgement keeps only the flaws past limits."""

    def __init__(self, bundle: Bundle, threads: int | None) -> None:
        self._faces: list[FaceScoring] = []
        super().__init__(bundle, threads)

    def forget(self) -> None:
        self._faces = []

    def begin_face(self, grid_shape: tuple[int, int]) -> FaceScoring:
        self._faces.append(face := super().begin_face(grid_shape))
        face.views = []
        return face

    @property
    def faces(self) -> list[tuple[Sample, FaceEvidence]]:
        """In the order of their first views."""
        pitch = self.bundle.manifest.mm_per_px
        return [
            (Sample(face.views or [], face.grid_shape, pitch), face.evidence())
            for face in self._faces
        ]


class _SampleJudge:
    def __init__(self, bundle: Bundle, recipe: Recipe | None, threads: int | None) -> None:
        self._detector = _RecordingDetector(bundle, threads)
        self._recipe = recipe

    def compare(self, case: Case) -> Comparison:
        self._detector.forget()
        if isinstance(case, LabelledInspection):
            return self._inspection(case)
        labelled = load(case)
        if case.image.is_dir():
            evidence = self._detector.score(labelled.sample)
            return _compare_evidence(case, labelled, evidence, self._recipe)
        return self._photograph(case, labelled)

    def _photograph(self, entry: DataEntry, labelled: LabelledSample) -> Comparison:
        sample = labelled.sample
        labels = Labels(str(entry.image), entry.part, entry.defect, labelled.simulated)
        try:
            judgement = judge_photograph(sample.views[0].images[PHOTOGRAPH_LIGHT], self._detector)
        except CannotInspect as error:
            return _unjudged(labels, labelled, error)
        (mask,) = judgement.masks.values()
        face = ComparedFace(sample, _located(entry.defect, labelled), mask > 0, judgement.defects)
        return compare(labels, Outcome.of(judgement), [face])

    def _inspection(self, case: LabelledInspection) -> Comparison:
        """The retest rule is left out: it says nothing about the models."""
        record, setup = case.stored.record, case.stored.setup
        labels = Labels(
            str(record.path),
            record.part_id,
            case.defect,
            record.simulated,
            kind_labelled=case.kind_labelled,
        )
        try:
            inspector = PartInspector(setup.recipe, setup.calibration, self._detector)
            for capture in case.stored.captures():
                inspector.add(capture)
            judgement = inspector.finish()
        except CannotInspect as error:
            return compare(labels, Outcome.of(error), [])
        planned = {face.name: face for face in setup.recipe.faces()}
        faces = []
        for name, (sample, evidence) in zip(judgement.masks, self._detector.faces, strict=True):
            masks = StoredFace(case.stored, planned[name]).masks(sample)
            result = _without_limits(sample, evidence)
            located = masks if name in case.located else None
            faces.append(ComparedFace(sample, located, result.mask > 0, result.findings))
        return compare(labels, Outcome.of(judgement), faces)


def compare_all(
    cases: Sequence[Case],
    bundle: Bundle,
    recipe: Recipe | None,
    jobs: int | None,
    on_progress: Callable[[int], None],
) -> list[Comparison]:
    """Names every unusable file before the slow work starts."""
    cores = len(os.sched_getaffinity(0))
    jobs = jobs or min(cores, _DEFAULT_JOBS_AT_MOST)
    with ThreadPoolExecutor(min(cores, _MAX_READERS)) as readers:
        refuse_all(
            list(filter(None, readers.map(partial(_problem, bundle, recipe), cases))), len(cases)
        )
    comparisons: list[Comparison] = []
    pictured: dict[int | None, list[int]] = {}
    for comparison in _comparisons(cases, bundle, recipe, min(jobs, len(cases)), cores):
        comparisons.append(comparison)
        if comparison.picture:
            alike = pictured.setdefault(comparison.mistake, [])
            alike.append(len(comparisons) - 1)
            alike.sort(key=lambda number: comparisons[number].badness())
            if len(alike) > _PICTURES_OF_EACH_MISTAKE:
                mildest = alike.pop()
                comparisons[mildest] = replace(comparisons[mildest], picture=None)
        on_progress(len(comparisons))
    return comparisons


def _problem(bundle: Bundle, recipe: Recipe | None, case: Case) -> str | None:
    try:
        if isinstance(case, LabelledInspection):
            for _ in case.stored.captures():
                pass
        else:
            labelled = load(case)
            _require_suitable(case, labelled, bundle.manifest)
            _face_in_recipe(case, labelled.sample, recipe)
    except (DataError, StorageError) as error:
        return str(error)
    return None


def _comparisons(
    cases: Sequence[Case], bundle: Bundle, recipe: Recipe | None, jobs: int, cores: int
) -> Iterator[Comparison]:
    if jobs == 1:
        yield from map(_SampleJudge(bundle, recipe, None).compare, cases)
        return
    pool = ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn"), _start_worker)
    try:
        yield from pool.map(
            partial(_compare_in_worker, bundle.folder, recipe, max(cores // jobs, 1)), cases
        )
    except BrokenProcessPool as error:
        raise ChildProcessError("A process died, perhaps out of memory. Lower --jobs") from error
    finally:
        pool.shutdown(cancel_futures=True)


def _start_worker() -> None:
    # Ctrl-C reaches the whole group, and the parent ends the work.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    cv2.setNumThreads(1)


def _compare_in_worker(bundle: Path, recipe: Recipe | None, threads: int, case: Case) -> Comparison:
    return _judge_of_worker(bundle, recipe, threads).compare(case)


@cache
def _judge_of_worker(bundle: Path, recipe: Recipe | None, threads: int) -> _SampleJudge:
    """Made on first use, as an error in a pool's initializer would lose its message."""
    return _SampleJudge(Bundle.open(bundle), recipe, threads)


def _compare_evidence(
    entry: DataEntry, labelled: LabelledSample, evidence: FaceEvidence, recipe: Recipe | None = None
) -> Comparison:
    """From any engine's scores for a sample. Without a recipe, no flaw is tolerated."""
    sample = labelled.sample
    face = _face_in_recipe(entry, sample, recipe)
    decidable = bool(entry.defect or face) or not any(map(np.any, labelled.masks.values()))
    labels = Labels(str(entry.image), entry.part, entry.defect, labelled.simulated, decidable)
    try:
        result = judged = _without_limits(sample, evidence)
        if recipe and face and sample.mm_per_px:
            grid, light = grid_in(recipe, face, sample.mm_per_px), next(iter(labelled.lights))
            views = FaceViews(grid, light, read_measurements(entry.image, sample.views))
            fit_bending(filter(None, [views.surface]))
            judged = judge_face(face.name, views, evidence, recipe.kind_confidence)
    except CannotInspect as error:
        return _unjudged(labels, labelled, error)
    compared = ComparedFace(
        sample, _located(entry.defect, labelled), result.mask > 0, result.findings
    )
    outcome = Outcome.of(judge_part({face.name if face else "face": judged}))
    return compare(labels, outcome, [compared])


def _located(defect: str | None, labelled: LabelledSample) -> Mapping[str, Mask] | None:
    return None if defect and not labelled.masks else labelled.masks


def _unjudged(labels: Labels, labelled: LabelledSample, error: CannotInspect) -> Comparison:
    nothing = np.zeros(labelled.sample.grid_shape, bool)
    face = ComparedFace(labelled.sample, _located(labels.defect, labelled), nothing, ())
    return compare(labels, Outcome.of(error), [face])


def _without_limits(sample: Sample, evidence: FaceEvidence) -> FaceResult:
    """As a photograph of the whole face is judged: in pixels, with no flaw tolerated."""
    whole = np.ones(sample.grid_shape, bool)
    views = [RegisteredView(view, whole, None, None) for view in sample.views]
    light = next(iter(sample.views[0].images))
    return judge_face("face", FaceViews(None, light, views), evidence, kind_confidence=0)


def _require_suitable(entry: DataEntry, labelled: LabelledSample, manifest: Manifest) -> None:
    """A bundle may judge only some of a sample's lights."""
    pitch = labelled.sample.mm_per_px
    same_pitch = math.isclose(pitch or 0, manifest.mm_per_px or 0, rel_tol=0.01)
    if not same_pitch or not manifest.lights.items() <= labelled.lights.items():
        raise DataError(
            f"{entry.image}: it is {_described(labelled.lights, pitch)}, but the bundle needs"
            f" {_described(manifest.lights, manifest.mm_per_px)}"
        )


def _face_in_recipe(entry: DataEntry, sample: Sample, recipe: Recipe | None) -> Face | None:
    """None where there are no limits to apply."""
    if recipe is None or sample.mm_per_px is None:
        return None
    faces = [
        face
        for face in recipe.faces()
        if face.outline and grid_shape(face, sample.mm_per_px) == sample.grid_shape
    ]
    if len(faces) > 1:
        faces = [face for face in faces if entry.image.name.endswith(f"-{face.name}")]
    if not faces:
        raise DataError(
            f"{entry.image}: it matches no one face of recipe {recipe.name}. It needs that face's"
            " size and, if several have it, a folder name that ends in -<face>"
        )
    return max(faces, key=lambda face: len(face.name))


def _described(lights: Mapping[str, str], mm_per_px: float | None) -> str:
    what = f"a face at {mm_per_px:g} mm a pixel" if mm_per_px else "a plain photograph"
    return f"{what} under {', '.join(f'{name} ({kind})' for name, kind in lights.items())}"

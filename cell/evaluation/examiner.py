"""Puts labelled data through the code that judges parts in production."""

from collections.abc import Mapping

import numpy as np

from cell.configuration.recipe import Recipe
from cell.evaluation.comparison import ComparedFace, Comparison, Labels, compare
from cell.evaluation.inspections import LabelledInspection, StoredFace
from cell.evaluation.measurements import seen_views
from cell.evaluation.suitability import face_in_recipe
from cell.inspection.capture import CannotInspect
from cell.inspection.faces import FaceResult, FaceViews, judge_face, judge_part
from cell.inspection.grid import grid_of
from cell.inspection.inspector import PartInspector, judge_photograph
from cell.inspection.pixels import Mask
from cell.inspection.views import RegisteredView
from cell.records.outcome import Outcome
from models.data.entries import Entry, load
from models.data.stored import LabelledSample
from models.evidence import FaceEvidence
from models.runtime.bundle import Bundle
from models.runtime.detector import Detector
from models.runtime.scoring import FaceScoring
from models.sample import PHOTOGRAPH_LIGHT, Sample

Case = Entry | LabelledInspection


class _Witness(Detector):
    """Remembers each face that it judges, since a judgement keeps only the flaws past limits."""

    def __init__(self, bundle: Bundle, threads: int | None) -> None:
        self._faces: list[FaceScoring] = []
        super().__init__(bundle, threads)

    def forget(self) -> None:
        self._faces = []

    def begin_face(self, grid_shape: tuple[int, int]) -> FaceScoring:
        self._faces.append(super().begin_face(grid_shape))
        return self._faces[-1]

    @property
    def faces(self) -> list[tuple[Sample, FaceEvidence]]:
        """In the order of their first views."""
        pitch = self.bundle.manifest.mm_per_px
        return [
            (Sample(face.views, face.grid_shape, pitch), face.evidence()) for face in self._faces
        ]


class Examiner:
    def __init__(self, bundle: Bundle, recipe: Recipe | None, threads: int | None) -> None:
        self._detector = _Witness(bundle, threads)
        self._recipe = recipe

    def examine(self, case: Case) -> Comparison:
        self._detector.forget()
        if isinstance(case, LabelledInspection):
            return self._inspection(case)
        labelled = load(case)
        if case.image.is_dir():
            evidence = self._detector.score(labelled.sample)
            return examine_evidence(case, labelled, evidence, self._recipe)
        return self._photograph(case, labelled)

    def _photograph(self, entry: Entry, labelled: LabelledSample) -> Comparison:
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


def examine_evidence(
    entry: Entry, labelled: LabelledSample, evidence: FaceEvidence, recipe: Recipe | None = None
) -> Comparison:
    """From any engine's scores for a sample. Without a recipe, no flaw is tolerated."""
    sample = labelled.sample
    face = face_in_recipe(entry, sample, recipe)
    decidable = bool(entry.defect or face) or not any(map(np.any, labelled.masks.values()))
    labels = Labels(str(entry.image), entry.part, entry.defect, labelled.simulated, decidable)
    try:
        result = judged = _without_limits(sample, evidence)
        if recipe and face and sample.mm_per_px:
            grid, light = grid_of(face, sample.mm_per_px), next(iter(labelled.lights))
            views = FaceViews(grid, light, seen_views(entry.image, sample.views))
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

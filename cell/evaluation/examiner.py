"""Puts labelled data through the code that judges parts in production."""

import math
from pathlib import Path

import numpy as np

from cell.configuration.recipe import Recipe
from cell.evaluation.trial import ComparedFace, Labels, Trial, compare
from cell.judging.faces import FaceResult, judge_face, judge_part
from cell.judging.inspector import judge_photograph
from cell.records.outcome import Outcome
from cell.seeing.capture import CannotInspect
from cell.seeing.grid import FaceGrid, grid_of, grid_shape
from cell.seeing.views import SeenView
from models.data.images import DataError
from models.data.index import Entry, load
from models.data.stored import LabelledSample
from models.evidence import FaceEvidence
from models.runtime.bundle import Bundle
from models.runtime.detector import Detector
from models.runtime.manifest import Manifest
from models.sample import PHOTOGRAPH_LIGHT, Sample


class Examiner:
    def __init__(self, bundle: Path, recipe: Recipe | None, threads: int | None) -> None:
        self._detector = Detector(Bundle.open(bundle), threads)
        self._recipe = recipe

    def examine(self, entry: Entry) -> Trial:
        labelled = load(entry)
        sample = labelled.sample
        grid = require_suitable(entry, labelled, self._detector.bundle.manifest, self._recipe)
        flawed = any(mask.any() for mask in labelled.masks.values())
        decidable = bool(entry.defect or grid or not flawed)
        labels = Labels(str(entry.image), entry.part, entry.defect, labelled.simulated, decidable)
        masks = labelled.masks if flawed or not entry.defect else None
        try:
            if _is_photograph(labelled):
                image = sample.views[0].images[PHOTOGRAPH_LIGHT]
                judgement = judge_photograph(image, self._detector)
                (predicted,), findings = judgement.masks.values(), judgement.defects
            else:
                evidence = self._detector.score(sample)
                result = _without_limits(sample, evidence)
                predicted, findings = result.mask, tuple(result.findings)
                if grid and self._recipe:
                    result = judge_face(
                        grid.face.name,
                        grid,
                        [SeenView(view, view.valid, None, None) for view in sample.views],
                        evidence,
                        self._recipe.plainest_light().name,
                        self._recipe.kind_confidence,
                    )
                judgement = judge_part({grid.face.name if grid else "face": result})
        except CannotInspect as error:
            blank = ComparedFace(sample, masks, np.zeros(sample.grid_shape, bool), ())
            return compare(labels, Outcome.of(error), [blank])
        face = ComparedFace(sample, masks, predicted > 0, findings)
        return compare(labels, Outcome.of(judgement), [face])


def require_suitable(
    entry: Entry, labelled: LabelledSample, manifest: Manifest, recipe: Recipe | None
) -> FaceGrid | None:
    """Refuses a sample that the bundle cannot judge. Returns its face in the recipe, if any."""
    pitch = labelled.sample.mm_per_px
    same_pitch = math.isclose(pitch or 0, manifest.mm_per_px or 0, rel_tol=0.01)
    if dict(labelled.lights) != manifest.lights or not same_pitch:
        raise DataError(
            f"{entry.image}: it has {_described(list(labelled.lights.values()), pitch)}, but the"
            f" bundle needs {_described(list(manifest.lights.values()), manifest.mm_per_px)}"
        )
    if recipe is None or pitch is None:
        return None
    faces = [
        face
        for face in recipe.faces()
        if face.outline and grid_shape(face, pitch) == labelled.sample.grid_shape
    ]
    if len(faces) > 1:
        faces = [face for face in faces if entry.image.name.endswith(f"-{face.name}")]
    if not faces:
        raise DataError(
            f"{entry.image}: it matches no one face of recipe {recipe.name}. It needs that face's"
            " size and, if several have it, a folder name that ends in -<face>"
        )
    return grid_of(max(faces, key=lambda face: len(face.name)), pitch)


def _described(lights: list[str], mm_per_px: float | None) -> str:
    views = f"views at {mm_per_px:g} mm a pixel" if mm_per_px else "plain photographs"
    return f"{views} under the lights {', '.join(lights)}"


def _is_photograph(labelled: LabelledSample) -> bool:
    (first, *others) = labelled.sample.views
    plain = labelled.sample.mm_per_px is None and list(labelled.lights) == [PHOTOGRAPH_LIGHT]
    return plain and not others and first.valid.shape == labelled.sample.grid_shape


def _without_limits(sample: Sample, evidence: FaceEvidence) -> FaceResult:
    """As a photograph of the whole face is judged: in pixels, with no flaw tolerated."""
    whole = np.ones(sample.grid_shape, bool)
    views = [SeenView(view, whole, None, None) for view in sample.views]
    light = next(iter(sample.views[0].images))
    return judge_face("face", None, views, evidence, light, kind_confidence=0)

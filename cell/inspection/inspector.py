"""From a part's captures to its judgement: the one path for the daemon, replays and photographs."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from cell.configuration.calibration import Calibration
from cell.configuration.faces import Face
from cell.configuration.lights import WhiteLight
from cell.configuration.recipe import Recipe, RecipeSide, RecipeView
from cell.inspection.capture import CannotInspect, Capture
from cell.inspection.compatibility import mismatches
from cell.inspection.conditions import Conditions
from cell.inspection.face_reference import FaceReference
from cell.inspection.faces import FaceResult, FaceViews, judge_face, judge_part
from cell.inspection.gauge.bending import fit_bending
from cell.inspection.grid import DEFAULT_MM_PER_PX, grids_of
from cell.inspection.judgement import Finding, Judgement, Suspicion, Verdict
from cell.inspection.paint.limits import lacking_reference, with_paint
from cell.inspection.paint.meter import PaintMeter
from cell.inspection.paint.reference import PaintReference
from cell.inspection.paint.summing import sum_paint
from cell.inspection.pixels import Bytes
from cell.inspection.preprocessing import Preprocessor
from cell.inspection.views import RegisteredView
from drivers.camera.interface import Frame, PixelFormat
from models.evidence import FaceEvidence
from models.runtime.detector import Detector
from models.runtime.scoring import FaceScoring, LastViews
from models.sample import PHOTOGRAPH_LIGHT


class PartInspector:
    """Judges one part. Each view is encoded as it arrives, and each face once it is complete."""

    def __init__(
        self,
        recipe: Recipe,
        calibration: Calibration | None,
        detector: Detector,
        earlier_part: dict[str, LastViews] | None = None,
    ) -> None:
        """Given a place to remember the recipe's last part in, it scores ahead between views."""
        manifest = detector.bundle.manifest
        if problems := mismatches(recipe, calibration, manifest):
            raise CannotInspect("wrong_bundle", problems[0], "Use a bundle trained for this recipe")
        for problem in lacking_reference(recipe, detector.reference):
            raise CannotInspect("wrong_bundle", problem, "Run `cell learn` for this recipe")
        self._recipe = recipe
        self._detector = detector
        mm_per_px = manifest.mm_per_px or DEFAULT_MM_PER_PX
        self._grids = grids_of(recipe, mm_per_px)
        self._preprocessor = Preprocessor(recipe, calibration, mm_per_px, detector.reference)
        self._earlier_part = earlier_part
        self._unfinished: dict[str, FaceViews] = {}
        self._scorings: dict[str, FaceScoring] = {}
        self._evidence: dict[str, FaceEvidence] = {}
        # It takes all of a side's curved faces to show how the part is bent.
        self._judged_together = [[face.name] for face in recipe.faces() if not face.curved] + [
            [face.name for face in side.faces if face.curved] for side in recipe.sides
        ]
        self._views_to_come = Counter(
            name for side in recipe.sides for view in side.views for name in view.faces
        )
        self._begun: list[str] = []
        self._results: dict[str, FaceResult] = {}
        self._conditions = Conditions()
        self._paint = PaintMeter(recipe, self._grids)
        self._faulty_optics = self._view_lost = False

    def add(self, capture: Capture) -> tuple[Finding, ...]:
        """Takes a placement frame or a view, and returns `defects`. Raises CannotInspect.

        The views that follow an unusable one still count towards `suspicion`.
        """
        try:
            self._add(capture)
        except CannotInspect as error:
            self._faulty_optics |= error.blames_optics
            # One view's blur may show only beside a later, sound one, which is refused for it.
            self._view_lost |= error.code == "blurred" and capture.view is not None
            raise
        return self.defects

    def _add(self, capture: Capture) -> None:
        if not (shown := self._preprocessor.add(capture)):
            return
        face, seen = shown[0]
        if face.outline is None:
            for image in seen.view.images.values():
                if problem := _too_small(image) or self._detector.photograph_problem(image):
                    remedy = "Check the lighting and focus, or train on photographs like this one"
                    raise CannotInspect("unusable_photograph", problem, remedy)
        planned = self._recipe.view_named(capture.side, str(capture.view))
        self._conditions.add(capture, self._recipe.lights_of(planned), seen)
        self._paint.add(capture, seen.frame)
        for face, seen in shown:
            if face.name not in self._unfinished:
                self._begin(face, seen)
            self._unfinished[face.name].add(seen)
            self._scorings[face.name].add(seen.view)
        self._views_to_come.subtract(planned.faces)
        for name in filter(self._scorings.__contains__, planned.faces):
            scoring = self._scorings[name]
            if not self._views_to_come[name]:
                if self._earlier_part is not None:
                    self._earlier_part[name] = scoring.last_views
                self._evidence[name] = self._scorings.pop(name).evidence()
            elif self._earlier_part is not None:
                scoring.work_ahead(self._earlier_part.get(name, {}))
        for names in self._judged_together:
            if not any(self._views_to_come[name] for name in names):
                self._judge(names)

    @property
    def defects(self) -> tuple[Finding, ...]:
        """On the faces judged so far. None once the optics are found at fault."""
        if self._faulty_optics:
            return ()
        findings = (finding for face in self._results.values() for finding in face.findings)
        return tuple(finding for finding in findings if finding.verdict is not Verdict.OK)

    def finish(self) -> Judgement:
        self._preprocessor.require_every_view()
        if missing := [
            face.name for face in self._recipe.faces() if face.name not in self._results
        ]:
            problem = f"Face {missing[0]} was not judged"
            raise CannotInspect("view_missing", problem, "Inspect the part again")
        results = {name: self._results[name] for name in self._begun}
        return replace(self._judge_part(results, True), conditions=self._conditions.means())

    def suspicion(self) -> Suspicion:
        """In place of a judgement: judges each unfinished face on the views that it has."""
        try:
            self._preprocessor.require_no_marks()
        except CannotInspect:
            self._faulty_optics = True
        for names in [] if self._faulty_optics else self._judged_together:
            try:
                self._judge(names)
            except CannotInspect as error:
                self._faulty_optics |= error.blames_optics
        if self._faulty_optics:
            # Any flaw may be the optics' own, and any may be the part's.
            return Suspicion(unjudged=True)
        found = Suspicion()
        if self._results:
            found = Suspicion.of(self._judge_part(self._results, False))
        return replace(found, unjudged=True) if self._unfinished or self._view_lost else found

    def _judge_part(self, results: dict[str, FaceResult], complete: bool) -> Judgement:
        judgement, tiles = judge_part(results, self._recipe), self._paint.tiles
        reference = PaintReference.kept_in(self._detector.reference, list(tiles))
        findings = (finding for face in results.values() for finding in face.findings)
        paint = sum_paint(tiles, self._grids, reference, findings)
        return with_paint(judgement, paint, self._recipe, complete)

    def _begin(self, face: Face, first: RegisteredView) -> None:
        grid, light = self._grids.get(face.name), self._recipe.plainest_light().name
        reference = FaceReference.kept_in(self._detector.reference, face.name)
        self._unfinished[face.name] = FaceViews(grid, light, (), reference, self._recipe.lights)
        shape = grid.shape if grid else first.usable.shape
        self._scorings[face.name] = self._detector.begin_face(shape)
        self._begun.append(face.name)

    def _judge(self, names: Sequence[str]) -> None:
        waiting = {name: self._unfinished[name] for name in names if name in self._unfinished}
        fit_bending(views.surface for views in waiting.values() if views.surface)
        for name, views in waiting.items():
            if name in self._scorings:
                self._evidence[name] = self._scorings.pop(name).evidence()
            confidence = self._recipe.kind_confidence
            self._results[name] = judge_face(name, views, self._evidence[name], confidence)
            if views.surface and not self._views_to_come[name]:
                self._paint.complete(views.surface)
            del self._unfinished[name], self._evidence[name]


def _too_small(image: Bytes) -> str | None:
    rows, columns = image.shape[:2]
    if min(rows, columns) >= _MIN_PHOTOGRAPH_PX:
        return None
    return f"too small: it is {columns}×{rows}, and the models need {_MIN_PHOTOGRAPH_PX} px a side"


_MIN_PHOTOGRAPH_PX = 32
_PHOTOGRAPH = "photograph"
_PHOTOGRAPH_RECIPE = Recipe(
    name=_PHOTOGRAPH,
    models=Path(),
    lights=(WhiteLight(name=PHOTOGRAPH_LIGHT, kind="white"),),
    sides=(
        RecipeSide(
            name=_PHOTOGRAPH,
            faces=(Face(name=_PHOTOGRAPH),),
            views=(RecipeView(name=_PHOTOGRAPH, face=_PHOTOGRAPH),),
        ),
    ),
)


def judge_photograph(rgb: Bytes, detector: Detector) -> Judgement:
    """As the daemon judges a one-view recipe. Raises CannotInspect."""
    inspector = PartInspector(_PHOTOGRAPH_RECIPE, None, detector)
    frames = {PHOTOGRAPH_LIGHT: Frame(rgb, PixelFormat.RGB8, 0)}
    inspector.add(Capture(_PHOTOGRAPH, _PHOTOGRAPH, frames, None, None))
    return inspector.finish()

"""Takes the place of the models: it checks that a part's frames are usable, and judges nothing."""

from collections import defaultdict

from cell.configuration.calibration import Calibration
from cell.configuration.faces import Face
from cell.configuration.recipe import Recipe
from cell.inspection.capture import Capture
from cell.inspection.faces import FaceViews
from cell.inspection.grid import DEFAULT_MM_PER_PX, grids_of
from cell.inspection.judgement import Judgement, Suspicion, Verdict
from cell.inspection.picture import draw_findings
from cell.inspection.preprocessing import Preprocessor
from cell.inspection.views import RegisteredView


class Collector:
    """In place of a PartInspector, for one part."""

    def __init__(self, recipe: Recipe, calibration: Calibration | None) -> None:
        self._recipe = recipe
        self._preprocessor = Preprocessor(recipe, calibration, DEFAULT_MM_PER_PX)
        self._views: dict[Face, list[RegisteredView]] = defaultdict(list)

    def add(self, capture: Capture) -> tuple[()]:
        for face, seen in self._preprocessor.add(capture):
            self._views[face].append(seen.for_keeping())
        return ()

    def suspicion(self) -> Suspicion:
        return Suspicion(unjudged=bool(self._views))

    def finish(self) -> Judgement:
        """Of this, a store without a bundle keeps only the pictures."""
        self._preprocessor.require_every_view()
        light, pictures, unmarked = self._recipe.plainest_light().name, {}, {}
        for face, views in self._views.items():
            grid = grids_of(self._recipe, DEFAULT_MM_PER_PX).get(face.name)
            merged = FaceViews(grid, light, views)
            unseen = merged.uncovered(()) if grid else ~views[0].usable
            unmarked[face.name] = merged.mosaic.unmarked(merged.face_from_grid)
            pictures[face.name] = draw_findings(unmarked[face.name].jpeg, unseen, ())
        return Judgement(Verdict.REVIEW, "", 0, (), (), {}, {}, pictures, unmarked=unmarked)

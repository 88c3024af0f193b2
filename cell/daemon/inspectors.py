"""What the inference process serves: every recipe's models, and one part at a time."""

from collections.abc import Mapping

from cell.configuration.calibration import Calibration
from cell.configuration.recipe import Recipe
from cell.configuration.settings import InferenceSettings
from cell.inspection.capture import Capture
from cell.inspection.inspector import PartInspector
from cell.inspection.judgement import Finding, Judgement
from cell.inspection.suspicion import Suspicion
from models.runtime.bundle import Bundle
from models.runtime.detector import Detector
from models.runtime.scoring import LastViews


class Inspectors:
    def __init__(
        self,
        recipes: Mapping[str, Recipe],
        calibration: Calibration | None,
        settings: InferenceSettings,
    ) -> None:
        self._recipes, self._calibration = recipes, calibration
        self._detectors = {
            folder: Detector(Bundle.open(folder), settings.threads, settings.providers)
            for folder in {recipe.models for recipe in recipes.values()}
        }
        self._earlier_parts: dict[str, dict[str, LastViews]] = {name: {} for name in recipes}
        self._part: PartInspector | None = None

    def begin(self, name: str) -> None:
        recipe, self._part = self._recipes[name], None
        detector = self._detectors[recipe.models]
        self._part = PartInspector(recipe, self._calibration, detector, self._earlier_parts[name])

    def add(self, capture: Capture) -> tuple[Finding, ...]:
        assert self._part is not None
        self._part.add(capture)
        return self._part.defects

    def finish(self) -> Judgement:
        assert self._part is not None
        return self._part.finish()

    def suspicion(self) -> Suspicion:
        assert self._part is not None
        return self._part.suspicion()

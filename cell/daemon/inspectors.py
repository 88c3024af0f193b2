"""What the inference process serves: every recipe's models, and one part at a time."""

from collections.abc import Mapping

from cell.configuration.calibration import Calibration
from cell.configuration.recipe import Recipe
from cell.configuration.settings import InferenceSettings
from cell.inspection.collector import Collector
from cell.inspection.inspector import PartInspector
from cell.records.setups import BUNDLES, NO_BUNDLE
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
        """Of a recipe that was kept without a bundle, it only checks that the frames are usable."""
        self._recipes, self._calibration = recipes, calibration
        self._detectors = {
            folder: Detector(Bundle.open(folder), settings.threads, settings.providers)
            for folder in {recipe.models for recipe in recipes.values()}
            if folder.parts[-2:] != (BUNDLES, NO_BUNDLE)
        }
        self._earlier_parts: dict[str, dict[str, LastViews]] = {name: {} for name in recipes}
        self._part: PartInspector | Collector | None = None

    @property
    def part(self) -> PartInspector | Collector:
        """Takes the captures of the part that was begun last."""
        assert self._part is not None
        return self._part

    def begin(self, name: str) -> None:
        recipe, self._part = self._recipes[name], None
        if recipe.models in self._detectors:
            detector, earlier_part = self._detectors[recipe.models], self._earlier_parts[name]
            self._part = PartInspector(recipe, self._calibration, detector, earlier_part)
        else:
            self._part = Collector(recipe, self._calibration)

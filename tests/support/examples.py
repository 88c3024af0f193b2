"""The example recipes and calibration."""

from cell.configuration.calibration import Calibration
from cell.configuration.documents import load_document
from cell.configuration.recipe import Recipe
from tests.support.paths import CONFIG

CALIBRATION = load_document(CONFIG / "sim-calibration.yaml", Calibration)
PANEL = load_document(CONFIG / "recipes" / "painted-panel.yaml", Recipe)
PLATE = load_document(CONFIG / "recipes" / "brushed-plate.yaml", Recipe)

import pytest

from cell.configuration.calibration import Calibration
from cell.configuration.documents import load_document
from cell.configuration.recipe import Recipe


@pytest.fixture(scope="session")
def calibration(pytestconfig):
    return load_document(pytestconfig.rootpath / "config/sim-calibration.yaml", Calibration)


@pytest.fixture(scope="session")
def panel_recipe(pytestconfig):
    return load_document(pytestconfig.rootpath / "config/recipes/painted-panel.yaml", Recipe)


@pytest.fixture(scope="session")
def plate_recipe(pytestconfig):
    return load_document(pytestconfig.rootpath / "config/recipes/brushed-plate.yaml", Recipe)

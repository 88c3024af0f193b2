"""Plans for the simulated cell."""

from cell.cli.plan import calibrated_cell
from cell.commissioning.planning.planner import Request, make_plan
from cell.commissioning.planning.scene import PlanningScene
from cell.configuration.cad import Lie
from cell.configuration.documents import load_document
from cell.configuration.recipe import Recipe
from cell.control.paths import read_part
from tests.paths import ROOT

CONFIG = ROOT / "config/simulated-cell.yaml"
SETTINGS, CALIBRATION = calibrated_cell(CONFIG, [])
PANEL = load_document(CONFIG.parent / "recipes/painted-panel.yaml", Recipe)


def shape_of(mesh, file, height_mm=20):
    mesh.export(file)
    return read_part(file, Lie(units="mm", height_mm=height_mm))


def stage_of(shape, *overrides):
    return PlanningScene(*calibrated_cell(CONFIG, list(overrides)), shape, PANEL.placement)


def plan_of(shape, *overrides, like=PANEL, **options):
    request = Request(shape, like, **{"exclusions": {"*": "not wanted"}} | options)
    return make_plan(request, *calibrated_cell(CONFIG, list(overrides)))

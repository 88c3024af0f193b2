"""Plans for the simulated cell."""

from cell.commissioning.planning.planner import PlanRequest, make_plan
from cell.commissioning.planning.scene import PlanningScene
from cell.commissioning.planning.workflow import calibrated_cell
from cell.configuration.cad import PartOrientation
from cell.control.paths import read_part
from tests.support.examples import PANEL
from tests.support.paths import ROOT

CONFIG = ROOT / "config/simulated-cell.yaml"
SETTINGS, CALIBRATION = calibrated_cell(CONFIG, [])


def mesh_from(mesh, file, height_mm=20):
    mesh.export(file)
    return read_part(file, PartOrientation(units="mm", height_mm=height_mm))


def scene_of(mesh, *overrides):
    return PlanningScene(*calibrated_cell(CONFIG, list(overrides)), mesh, PANEL.placement)


def plan_of(mesh, *overrides, like=PANEL, **options):
    request = PlanRequest(mesh, like, **{"exclusions": {"*": "not wanted"}} | options)
    return make_plan(request, *calibrated_cell(CONFIG, list(overrides)))

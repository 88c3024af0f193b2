from tests.cell.seeing.conftest import calibration, panel_recipe, plate_recipe

__all__ = ["calibration", "panel_recipe", "plate_recipe"]

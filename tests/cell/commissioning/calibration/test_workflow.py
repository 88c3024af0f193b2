"""Calibration steps without a terminal."""

import shutil

import pytest

from cell.commissioning.calibration.workflow import StepResult
from cell.configuration.needs import failed_check_note
from cell.reports.criteria import Criterion, StepReport
from tests.cell.commissioning.calibration.simulated import NOMINAL
from tests.support.paths import CONFIG


@pytest.mark.parametrize("passes", [True, False])
def test_only_a_step_that_passed_is_saved_and_clears_a_failed_check(tmp_path, passes):
    file = shutil.copy(CONFIG / "sim-calibration.yaml", tmp_path / "calibration.yaml")
    before = file.read_bytes()
    failed_check_note(file).write_text("knocked")
    report = StepReport({}, [Criterion("Error", 0.5 if passes else 2, most=1)], [])
    assert StepResult("cell", report, file, NOMINAL).save() == (1 if passes else None)
    assert (file.read_bytes() != before) == passes
    assert failed_check_note(file).exists() != passes

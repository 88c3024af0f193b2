"""Saved calibrations, and which of them the daemon accepts."""

import re
import shutil
from datetime import UTC, datetime

import pytest
import yaml

from cell.commissioning.calibration import revisions
from cell.configuration.calibration import Calibration
from cell.configuration.documents import ConfigError, load_document
from cell.control.faults import FaultError
from cell.control.provenance import admit_camera
from cell.daemon.configuration import load_configuration
from cell.daemon.device_factory import DeviceSet
from drivers.device import DeviceInfo, Provenance
from tests.cell.commissioning.calibration.simulated import CONFIG, NOMINAL, settings_with

NOW = datetime(2027, 1, 1, tzinfo=UTC)


@pytest.fixture
def file(tmp_path):
    return shutil.copyfile(CONFIG / "sim-calibration.yaml", tmp_path / "calibration.yaml")


def changed(part, **fields):
    return NOMINAL.model_copy(update={part: getattr(NOMINAL, part).model_copy(update=fields)})


def measured(*steps):
    calibration = NOMINAL
    for step in steps:
        calibration = revisions.with_measurement(calibration, step, {"rms_px": 0.1}, NOW)
    return calibration


def objections(file):
    with pytest.raises(ConfigError) as raised:  # The example recipe's bundle is absent.
        load_configuration(CONFIG / "simulated-cell.yaml", [f"calibration={file}"])
    return " ".join(str(p) for p in raised.value.problems if p.key == ("calibration",))


@pytest.mark.parametrize("serial", ["007", "1e3", "null", "1_000", "a: b"])
def test_each_revision_is_kept_and_can_be_restored(file, serial):
    original = file.read_bytes()
    file.chmod(0o664)
    assert revisions.save_revision(file, changed("camera", serial=serial)) == 1
    assert revisions.save_revision(file, measured("cell")) == 2
    assert revisions.restore(file, 1) == 3
    assert load_document(file, Calibration).camera.serial == serial
    assert [each.revision for each in revisions.history(file)] == [0, 1, 2, 3]
    assert revisions.history(file)[2].measured == measured("cell").measured
    assert min(file.parent.glob("*.history/*")).read_bytes() == original
    assert file.stat().st_mode & 0o777 == 0o664


@pytest.mark.parametrize(
    ("steps", "missing"),
    [
        (["camera"], "cell"),
        (["cell"], "lcd"),
        (["cell", "lcd", "camera"], "cell"),
        (["cell", "lcd", "cell"], "lcd"),
    ],
)
def test_the_daemon_refuses_a_calibration_that_is_partly_measured(file, steps, missing):
    revisions.save_revision(file, measured(*steps))
    assert f"Run `cell calibrate {missing}`" in objections(file)


def test_a_changed_digit_in_any_value_is_refused(file):
    revisions.save_revision(file, measured("cell", "lcd"))
    saved, sound = file.read_text(), load_document(file, Calibration)
    numbers = list(re.finditer(r"(?<=[ \[-])\d+", saved))
    assert len(numbers) > 30
    for last in (number.end() - 1 for number in numbers):
        file.write_text(f"{saved[:last]}{int(saved[last]) ^ 1}{saved[last + 1 :]}")
        with pytest.raises(ConfigError):
            load_document(file, Calibration)
    file.write_text(saved[: saved.index("measured:")])
    with pytest.raises(ConfigError, match="a value has changed since `cell calibrate` saved"):
        load_configuration(CONFIG / "simulated-cell.yaml", [f"calibration={file}"])
    file.write_text("# Cell 3\r\n" + yaml.safe_dump(yaml.safe_load(saved), indent=4))
    assert load_document(file, Calibration) == sound


def test_the_checksum_is_no_part_of_a_calibrations_hash(file):
    revisions.save_revision(file, measured("cell", "lcd"))
    with_it = load_document(file, Calibration).model_dump_json()
    file.write_text(re.sub("checksum: .*", "", file.read_text()))
    assert load_document(file, Calibration).model_dump_json() == with_it


def test_the_latest_revision_is_restored_over_a_changed_file_and_not_built_on(file):
    revisions.save_revision(file, measured("cell", "lcd"))
    file.write_text(damaged := file.read_text().replace("width_px: 808", "width_px: 809"))
    with pytest.raises(ConfigError, match="checksum"):
        revisions.open_to_revise(file)
    assert [each.revision for each in revisions.history(file)] == [0, 1]
    assert revisions.restore(file, 1) == 2
    assert load_document(file, Calibration).camera == NOMINAL.camera
    assert next(file.parent.glob("*.history/*.damaged")).read_text() == damaged


def test_a_failed_check_holds_the_daemon_until_one_passes(file):
    revisions.save_revision(file, measured("cell", "lcd"))
    revisions.note_check(file, ["Error of the worst view: 9 px"], NOW)
    assert "failed its last check" in objections(file)
    revisions.note_check(file, [], NOW)
    assert not objections(file)


async def test_connecting_refuses_another_camera():
    devices = DeviceSet(settings_with(), changed("camera", serial="19283746")).devices
    devices.camera.renderer = None
    with pytest.raises(FaultError, match=r"belongs to camera 19283746.* is SIM-CAMERA"):
        await devices.connect("camera")


def test_nominal_figures_fit_no_real_camera():
    camera = DeviceInfo("Blackfly", "19283746", Provenance.REAL)
    admit_camera(camera, changed("camera", serial="19283746"))
    with pytest.raises(FaultError, match="was not measured with any camera"):
        admit_camera(camera, NOMINAL)


def test_the_measured_gamma_and_latency_reach_the_lcds_driver():
    calibration = changed("display", gamma=1.9, latency_s=0.2)
    assert DeviceSet(settings_with(), calibration).simulation.rig.driver_gamma == 1.9
    settings = settings_with("display={driver: pygame, resolution_px: [1920, 1080]}")
    display = DeviceSet(settings, calibration).devices.settings.display
    assert (display.gamma, display.settle_s) == (1.9, 0.2)

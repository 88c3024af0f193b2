import pytest

from cell.configuration.documents import load_document
from cell.configuration.settings import Settings
from cell.control.devices import Devices
from cell.daemon.claims import claim_devices
from cell.daemon.device_factory import DeviceSet
from drivers.device import DeviceError
from tests.support.example_daemons import EXAMPLES


def with_scanner(port):
    scanner = f"scanner={{driver: serial, serial_port: {port}}}"
    return load_document(EXAMPLES / "simulated-cell.yaml", Settings, [scanner])


def test_a_device_is_held_once_by_whichever_name(tmp_path):
    (tmp_path / "by-id").symlink_to(tmp_path / "port")
    with claim_devices(with_scanner(tmp_path / "port")):
        with claim_devices(with_scanner(tmp_path / "another")):
            pass
        with (
            pytest.raises(DeviceError, match="in use by the daemon"),
            claim_devices(with_scanner(tmp_path / "by-id")),
        ):
            pass
    with claim_devices(with_scanner(tmp_path / "by-id")):
        pass


class Undialled:
    async def connect(self):
        pytest.fail("an example address was dialled")


@pytest.mark.parametrize("role", ["camera", "arm", "panel"])
async def test_the_example_cell_is_valid_and_never_dialled(role):
    settings = load_document(EXAMPLES / "real-cell.yaml", Settings)
    assert len(DeviceSet(settings).devices.roles) == 6
    with pytest.raises(DeviceError, match="example address"):
        await Devices(settings, Undialled(), arm=Undialled(), panel=Undialled()).connect(role)

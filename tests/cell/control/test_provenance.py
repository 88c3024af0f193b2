import pytest

from cell.control.faults import FaultError
from cell.control.provenance import admit
from drivers.device import DeviceInfo, Provenance


def devices(**kinds):
    return {role: DeviceInfo("model", "1", Provenance(kind)) for role, kind in kinds.items()}


@pytest.mark.parametrize(
    ("camera", "arm", "expected"),
    [
        ("real", "real", "real"),
        ("real", "simulated", "simulated"),
        ("replayed", "real", "replayed"),
        ("replayed", "simulated", "simulated"),
    ],
)
def test_the_least_real_device_marks_the_result(camera, arm, expected):
    assert admit(devices(camera=camera, arm=arm), []) == expected


def test_models_that_know_only_simulated_parts_are_refused_with_a_real_camera():
    assert admit(devices(camera="simulated", arm="real"), ["panel"]) == "simulated"
    with pytest.raises(FaultError, match="recipe panel were trained only on simulated"):
        admit(devices(camera="real", arm="simulated"), ["panel"])

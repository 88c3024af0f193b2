import pytest
from pydantic import TypeAdapter, ValidationError

from cell.configuration.devices import CameraDriver

ARAVIS = {"driver": "aravis", "address": "192.0.2.17"}


@pytest.mark.parametrize(
    ("section", "message"),
    [
        ({"driver": "pyspin"}, "say which camera to use"),
        (ARAVIS | {"address": "255.255.255.255"}, "the camera's own address"),
        (ARAVIS | {"address": "camera.local"}, "not a valid IPv4 address"),
        (ARAVIS | {"gain": 3}, "Extra inputs"),
        (ARAVIS | {"features": {"TriggerMode": "Off"}}, "would undo what the driver sets"),
        (ARAVIS | {"features": {"ExposureAuto": "Once"}}, "would undo what the driver sets"),
    ],
)
def test_unsafe_camera_settings_are_refused(section, message):
    with pytest.raises(ValidationError, match=message):
        TypeAdapter(CameraDriver).validate_python(section)

import pytest

from drivers.device import DeviceError
from drivers.display.lcd import Monitor, choose_monitor
from drivers.display.settings import PygameSettings

OPERATOR = Monitor(0, 'Touch 15"', (1280, 800))
LCD = Monitor(1, 'P2222H 22"', (1920, 1080), (1280, 0))


def choose(monitors, monitor):
    settings = PygameSettings(driver="pygame", resolution_px=(1920, 1080), monitor=monitor)
    return choose_monitor(monitors, settings)


@pytest.mark.parametrize("monitor", [1, "1", "P2222H", "p22"])
def test_a_monitor_is_chosen_by_number_or_name(monitor):
    assert choose([OPERATOR, LCD], monitor) == LCD


@pytest.mark.parametrize(
    ("monitors", "monitor", "message"),
    [
        ([OPERATOR, LCD], None, "more than one monitor"),
        ([LCD, Monitor(2, LCD.name, LCD.size_px)], "P2222H", "more than one monitor"),
        ([OPERATOR], "P2222H", "monitor P2222H is missing"),
        ([OPERATOR, Monitor(1, LCD.name, LCD.size_px)], 1, "instead of mirroring"),
        ([OPERATOR], 1, "monitor 1 is missing"),
        ([OPERATOR], None, "should have 1920×1080 pixels, but is monitor 0: Touch"),
    ],
)
def test_another_monitor_never_stands_in(monitors, monitor, message):
    with pytest.raises(DeviceError, match=message):
        choose(monitors, monitor)

"""What follows the daemon's end, however it ended: outputs off, and the table stopped."""

from collections.abc import Awaitable

from cell.configuration.settings import Settings
from cell.control.deadlines import attempt_all, deadline
from cell.control.devices import Devices
from cell.daemon.claims import claim_devices
from cell.daemon.device_factory import DeviceSet
from drivers.panel.interface import PanelOutputs


async def make_safe(settings: Settings) -> None:
    """Raises an ExceptionGroup of what could not be reached, once all have been tried.

    The arm needs nothing: its controller ends the robot program when the PC falls silent.
    """
    with claim_devices(settings):
        devices = DeviceSet(settings).devices
        steps: list[Awaitable[None]] = [_switch_off(devices), _stop_table(devices)]
        try:
            await attempt_all(steps)
        finally:
            await devices.close()


async def _switch_off(devices: Devices) -> None:
    if devices.panel and devices.settings.panel:
        await devices.connect("panel")
        async with deadline("panel", "switch off", devices.settings.panel.connect_timeout_s):
            await devices.panel.set_outputs(PanelOutputs())
            await devices.panel.set_lamps(frozenset())


async def _stop_table(devices: Devices) -> None:
    if devices.turntable and devices.settings.turntable:
        await devices.connect("turntable")
        async with deadline("turntable", "stop", devices.settings.turntable.connect_timeout_s):
            await devices.turntable.stop()

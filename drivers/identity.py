"""How a real driver tells an emulator from hardware, and says what it has never met."""

import structlog

from drivers.device import DeviceInfo, Provenance

EMULATED_SERIAL_PREFIX = "EMULATED"


def identify(model: str, serial: str) -> DeviceInfo:
    emulated = serial.startswith(EMULATED_SERIAL_PREFIX)
    return DeviceInfo(model, serial, Provenance.SIMULATED if emulated else Provenance.REAL)


def warn_untried(driver: str) -> None:
    structlog.get_logger().warning(
        "This driver has not met real hardware. Run `cell hil` before production", driver=driver
    )

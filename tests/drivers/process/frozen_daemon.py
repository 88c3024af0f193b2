"""Sets every device going, and prints how that ended. A test freezes or kills it meanwhile."""

import asyncio
import json
import sys

import structlog

from drivers.device import DeviceError
from drivers.panel.interface import PanelOutputs
from tests.drivers.rigs import ACCEL, build


async def prepare(name, device):
    await device.connect()
    if name == "universal_robots":
        await device.enable()
    elif name != "modbus":
        await device.home()


async def work(name, device):
    try:
        if name == "modbus":
            await device.set_outputs(PanelOutputs(green=True, safe_to_load=True))
            while await device.read():  # noqa: ASYNC110
                await asyncio.sleep(0.1)
        else:
            await device.move_to((-200,) * 6 if name == "universal_robots" else 700, 10, ACCEL)
    except DeviceError as error:
        print(error, flush=True)


async def main():
    structlog.configure(logger_factory=structlog.ReturnLoggerFactory())
    devices = {settings["driver"]: build(settings) for settings in json.loads(sys.argv[1])}
    await asyncio.gather(*(prepare(*each) for each in devices.items()))
    await asyncio.gather(*(work(*each) for each in devices.items()))
    await asyncio.gather(*(device.close() for device in devices.values()))


asyncio.run(main())

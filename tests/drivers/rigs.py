"""Real drivers connected to their emulators, for the arm, turntable, panel and scanner tests."""

import asyncio
import contextlib
import ipaddress
import os
from dataclasses import dataclass
from typing import Any

from drivers.arm.ur import UrArm
from drivers.arm.ur_settings import UrSettings
from drivers.emulators.grbl import GrblEmulator
from drivers.emulators.icl_rs import IclRsEmulator
from drivers.emulators.ur import UrEmulator
from drivers.panel.modbus import ModbusPanel
from drivers.panel.modbus_settings import ModbusPanelSettings
from drivers.scanner.serial_port import SerialScanner
from drivers.scanner.settings import SerialScannerSettings
from drivers.sim.cell import SimulatedCell
from drivers.turntable.grbl import GrblTurntable
from drivers.turntable.icl_rs import IclRsTurntable
from drivers.turntable.settings import GrblSettings, IclRsSettings
from tests.support.waiting import until

SPEED, ACCEL = 90, 800
DRIVERS = {
    "universal_robots": (UrArm, UrSettings),
    "grbl": (GrblTurntable, GrblSettings),
    "icl_rs": (IclRsTurntable, IclRsSettings),
    "modbus": (ModbusPanel, ModbusPanelSettings),
    "serial": (SerialScanner, SerialScannerSettings),
}
# Generous, so that a loaded machine trips nothing that a test did not mean to trip.
_PATIENT = {
    "heartbeat_timeout_s": 20,
    "timeout_s": 10,
    "stale_s": 5,
    "watchdog_s": 5,
    "boot_s": 5,
    "speed_deg_s": SPEED,
    "accel_deg_s2": ACCEL,
    "lamp_settle_s": 0,
}


def new_cell(time_scale=1.0):
    return SimulatedCell(0, "painted_panel", time_scale, render=False)


def own_address():
    """ur-rtde's ports are fixed, so each test process gets a loopback address of its own."""
    return str(ipaddress.IPv4Address("127.64.0.0") + os.getpid())


def axis_emulator(driver, cell, folder):
    if driver == "universal_robots":
        return UrEmulator(cell, own_address())
    return {"grbl": GrblEmulator, "icl_rs": IclRsEmulator}[driver](cell, folder / driver)


def patient(settings, **changes):
    known = DRIVERS[settings["driver"]][1].model_fields
    settings = settings | {key: value for key, value in _PATIENT.items() if key in known} | changes
    if "link" in settings:
        settings["link"] = {"reply_timeout_s": 2} | settings["link"]
    return settings


def build(settings):
    driver, settings_class = DRIVERS[settings["driver"]]
    return driver(settings_class(**settings))


@dataclass
class Rig:
    cell: SimulatedCell
    peer: Any
    device: Any


@contextlib.asynccontextmanager
async def serving(emulator):
    await emulator.start()
    try:
        yield emulator
    finally:
        await emulator.close()


@contextlib.asynccontextmanager
async def rigged(cell, emulator, reply_timeout_s=None, **changes):
    """The driver is built, and not yet connected."""
    async with serving(emulator):
        settings = patient(emulator.driver_settings, **changes)
        if reply_timeout_s:
            settings["link"]["reply_timeout_s"] = reply_timeout_s
        device = build(settings)
        try:
            yield Rig(cell, emulator, device)
        finally:
            await device.close()


async def under_way(rig, target_deg):
    """Starts a move that would take many seconds, and returns its task once it has begun."""
    move = asyncio.create_task(rig.device.move_to(target_deg, 2, ACCEL))
    await until(lambda: rig.cell.moving or move.done())
    assert not move.done(), move.exception()
    return move


async def stays_still(cell):
    """Waits for the axes to stop, and checks that nothing sets them going again."""
    await until(lambda: not cell.moving)
    motions = len(cell.log)
    await asyncio.sleep(0.25)
    return not cell.moving and len(cell.log) == motions


def on_both_tables(test):
    """Runs `test(driver, folder)` for both drivers at once, since it mostly waits."""

    async def both(tmp_path):
        async with asyncio.TaskGroup() as group:
            for driver in ("grbl", "icl_rs"):
                group.create_task(test(driver, tmp_path))

    return both


async def run_checks(checks, bench):
    for check in checks:
        await check(bench)

import asyncio
import contextlib

import pytest
from pydantic import ValidationError

from drivers.device import DeviceError
from drivers.sim.cell import Fault
from drivers.turntable.grbl import GrblBoard, GrblLink
from drivers.turntable.icl_rs import IclRsDrive
from drivers.turntable.settings import GrblSettings, IclRsSettings
from tests.drivers.rigs import (
    ACCEL,
    SPEED,
    axis_emulator,
    build,
    new_cell,
    on_both_tables,
    patient,
    rigged,
    serving,
    stays_still,
    under_way,
)
from tests.support.waiting import until


@contextlib.asynccontextmanager
async def homed(driver, folder, **changes):
    cell = new_cell(time_scale=0.05)
    async with rigged(cell, axis_emulator(driver, cell, folder), **changes) as rig:
        await rig.device.connect()
        assert not (await rig.device.read()).homed
        await rig.device.home()
        yield rig


async def recovers(rig):
    await rig.device.connect()
    assert not rig.cell.moving or await stays_still(rig.cell)
    await rig.device.home()
    await rig.device.move_to(15, SPEED, ACCEL)
    assert rig.cell.turntable.true_angle_deg == pytest.approx(15, abs=0.01)


@on_both_tables
async def test_an_acknowledgement_is_not_arrival(driver, tmp_path):
    async with homed(driver, tmp_path, limits_deg=(-100, 100)) as rig:
        await rig.device.move_to(90, SPEED, ACCEL)
        assert not rig.cell.moving
        assert rig.cell.turntable.true_angle_deg == pytest.approx(90, abs=0.01)
        with pytest.raises(DeviceError, match="from -100° to 100°, not to 101°"):
            await rig.device.move_to(101, SPEED, ACCEL)
        rig.cell.inject(Fault.STUCK_TABLE)
        with pytest.raises(DeviceError, match="accepted the move but stands 30° from its target"):
            await rig.device.move_to(60, SPEED, ACCEL)


@on_both_tables
async def test_a_reset_in_mid_move_loses_home(driver, tmp_path):
    async with homed(driver, tmp_path) as rig:
        restart = rig.peer.reboot if driver == "grbl" else rig.peer.power_cycle
        move = await under_way(rig, 700)
        await restart()
        with pytest.raises(DeviceError, match="lost its position"):
            await move
        with pytest.raises(DeviceError, match="not homed"):
            await rig.device.move_to(0, SPEED, ACCEL)
        await rig.device.home()
        await restart()
        assert not (await rig.device.read()).homed


@on_both_tables
async def test_a_safety_stop_discards_the_move_but_loading_keeps_home(driver, tmp_path):
    async with homed(driver, tmp_path) as rig:
        rig.cell.set_door(closed=False)
        assert (await rig.device.read()).homed
        rig.cell.set_door(closed=True)
        move = await under_way(rig, 700)
        rig.cell.set_door(closed=False)
        with pytest.raises(DeviceError, match=r"door input|drive is disabled"):
            await move
        rig.cell.set_door(closed=True)
        assert await stays_still(rig.cell)
        await recovers(rig)


@on_both_tables
async def test_it_reconnects_after_unplugging_in_mid_move(driver, tmp_path):
    async with homed(driver, tmp_path) as rig:
        move = await under_way(rig, 700)
        await rig.peer.unplug()
        for attempt in (move, rig.device.read(), rig.device.stop(), rig.device.connect()):
            with pytest.raises(DeviceError, match=r"turntable: .*cable"):
                await attempt
        await rig.peer.plug()
        await recovers(rig)


async def test_grbl_is_configured_once_and_matches_a_gentle_moves_time(tmp_path):
    async with homed("grbl", tmp_path) as rig:
        wanted = {1: 255, 22: 1, 100: 100, 110: 60 * SPEED, 120: ACCEL}
        assert wanted.items() <= rig.peer.settings.items()
        writes = rig.peer.eeprom_writes
        await rig.device.move_to(10, 20, 40)  # One second, at the acceleration asked for.
        speed = rig.cell.log[-1].speed_deg_s
        assert 10 / speed + speed / ACCEL == pytest.approx(1, abs=0.01)
        await rig.device.connect()
        assert not (await rig.device.read()).homed
        assert rig.peer.eeprom_writes == writes


@on_both_tables
async def test_a_missing_home_switch_is_reported(driver, tmp_path):
    cell = new_cell(time_scale=0)
    cell.inject(Fault.STUCK_TABLE)
    message, changes = {
        "grbl": ("alarm 9 .*home X alone", {}),
        "icl_rs": ("no home switch within 0.4 s", {"home_timeout_s": 0.4}),
    }[driver]
    async with rigged(cell, axis_emulator(driver, cell, tmp_path), **changes) as rig:
        await rig.device.connect()
        with pytest.raises(DeviceError, match=message):
            await rig.device.home()
        assert not (await rig.device.read()).homed


async def test_the_drive_is_stopped_even_when_its_replies_are_lost(tmp_path):
    async with homed("icl_rs", tmp_path, reply_timeout_s=0.25) as rig:
        move = await under_way(rig, 700)
        rig.peer.mute = True
        await until(lambda: not rig.cell.moving)
        assert rig.cell.turntable.true_angle_deg < 600
        rig.peer.mute = False
        with pytest.raises(DeviceError, match="did not answer"):
            await move
        rig.peer.alarm = 0x80
        with pytest.raises(DeviceError, match="alarm: shaft locking"):
            await rig.device.read()


@pytest.mark.parametrize("loss", ["unanswered", "acknowledged"])
async def test_a_stop_that_missed_the_drive_is_sent_again(loss, tmp_path):
    async with homed("icl_rs", tmp_path, reply_timeout_s=0.25) as rig:
        move = asyncio.create_task(rig.device.move_to(700, 0.4, ACCEL))  # About a minute's travel.
        await until(lambda: rig.cell.moving)
        rig.peer.silent, rig.peer.ignored_registers = loss == "unanswered", {0x6002}
        stop = asyncio.create_task(rig.device.stop())
        with pytest.raises(DeviceError):
            await move
        stop.cancel()  # From here on, no caller asks for a stop.
        await asyncio.gather(stop, return_exceptions=True)
        assert rig.cell.moving
        rig.peer.silent, rig.peer.ignored_registers = False, set()
        assert await stays_still(rig.cell)
        assert rig.cell.turntable.true_angle_deg < 600
        await recovers(rig)


async def test_a_slow_move_is_not_late_for_want_of_fractional_rpm(tmp_path):
    async with homed("icl_rs", tmp_path, speed_deg_s=30.2) as rig:
        await rig.device.move_to(1, 0.65, ACCEL)
        assert 0.65 <= rig.cell.log[-1].speed_deg_s < 1
        await rig.device.move_to(30, 30.2, ACCEL)
        assert rig.cell.log[-1].speed_deg_s == pytest.approx(30)


async def test_a_hard_limit_is_named_although_it_silences_grbl(tmp_path):
    async with homed("grbl", tmp_path, timeout_s=2) as rig:
        move = await under_way(rig, 700)
        rig.cell.inject(Fault.TURNTABLE_ERROR)
        with pytest.raises(DeviceError, match="a hard limit tripped"):
            await move
        assert not (await rig.device.read()).homed


async def test_a_feed_hold_is_never_overridden(tmp_path):
    async with homed("grbl", tmp_path) as rig:
        table, peer, motions = rig.device, rig.peer, len(rig.cell.log)

        async def refused(*attempts):
            for attempt in attempts:
                with pytest.raises(DeviceError, match="hold input"):
                    await attempt

        await peer.feed_hold(pressed=True)
        await refused(table.move_to(15, SPEED, ACCEL), table.home())
        await table.connect()  # GRBL restarts, and forgets the hold although it is still pressed.
        await refused(table.home())
        await peer.feed_hold(pressed=False)
        assert len(rig.cell.log) == motions
        await recovers(rig)

        move = await under_way(rig, 700)
        await peer.feed_hold(pressed=True)
        await refused(move)
        await peer.feed_hold(pressed=False)
        await table.home()
        for pressed in (True, False):
            await peer.feed_hold(pressed)
        await refused(table.move_to(15, SPEED, ACCEL))
        assert await stays_still(rig.cell)


@pytest.mark.parametrize(("direction_mask", "parked_deg"), [(0, 4), (1, -4)])
async def test_a_table_that_stands_on_its_cam_is_homed(direction_mask, parked_deg, tmp_path):
    async with homed("grbl", tmp_path) as rig:
        rig.peer.home_cam_deg, rig.peer.settings[23] = 4.5, direction_mask
        await rig.device.move_to(parked_deg, SPEED, ACCEL)
        rig.cell.log.clear()
        await recovers(rig)
        assert rig.cell.log[0].target_deg[0] == pytest.approx(-parked_deg / 4)
        assert rig.peer.settings[27] == 1


async def test_a_home_switch_that_never_releases_is_named(tmp_path):
    async with homed("grbl", tmp_path, home_speed_deg_s=90) as rig:
        rig.peer.home_cam_deg = 360
        with pytest.raises(DeviceError, match="still pressed after 45°"):
            await rig.device.home()
        assert rig.cell.turntable.true_angle_deg == pytest.approx(-45, abs=0.01)
        assert not (await rig.device.read()).homed


@contextlib.asynccontextmanager
async def blocking_half(driver, folder, **changes):
    """Without a child process, for what happens within one call."""
    hardware_class, settings_class = {
        "grbl": (GrblBoard, GrblSettings),
        "icl_rs": (IclRsDrive, IclRsSettings),
    }[driver]
    cell = new_cell(time_scale=0.05)
    async with serving(axis_emulator(driver, cell, folder)) as peer:
        hardware = hardware_class(settings_class(**patient(peer.driver_settings, **changes)))
        try:
            yield cell, peer, hardware
        finally:
            hardware.disconnect()


@pytest.mark.parametrize("moment", ["before the check", "after the check"])
async def test_a_jog_never_waits_in_a_suspended_board(moment, tmp_path, monkeypatch):
    """GRBL would run it at the next cycle start."""
    async with blocking_half("grbl", tmp_path, timeout_s=1) as (cell, peer, board):
        await asyncio.to_thread(board.connect)
        await asyncio.to_thread(board.begin_homing)
        while not await asyncio.to_thread(board.homing_done):  # noqa: ASYNC110
            await asyncio.sleep(0.02)
        if moment == "before the check":
            cell.set_door(closed=False)
        else:
            send = GrblLink.send
            monkeypatch.setattr(
                GrblLink, "send", lambda link, line: (link.write(b"!"), send(link, line))
            )
        with pytest.raises(DeviceError, match=r"door input|did not answer \$J"):
            await asyncio.to_thread(board.begin_move, 700, 10, ACCEL)
        await asyncio.sleep(0.1)
        cell.set_door(closed=True)
        peer.resume()
        await asyncio.sleep(0.1)
        assert not cell.moving


async def test_a_board_that_does_not_reboot_on_opening_is_reset(tmp_path):
    async with blocking_half("grbl", tmp_path, boot_s=0.05) as (_, peer, board):
        peer.reboots_on_open = False
        assert (await asyncio.to_thread(board.connect)).model == "GRBL 1.1h"


async def test_an_open_door_is_not_blamed_on_the_cable(tmp_path):
    async with blocking_half("grbl", tmp_path, boot_s=0.05) as (cell, peer, board):
        peer.reboots_on_open, peer.settings[10] = False, 0
        cell.set_door(closed=False)
        with pytest.raises(DeviceError, match="door input"):
            await asyncio.to_thread(board.connect)
        cell.set_door(closed=True)
        await asyncio.to_thread(board.connect)


async def test_a_blank_eeprom_is_no_fault(tmp_path):
    async with blocking_half("grbl", tmp_path) as (_, peer, board):
        peer.blank_eeprom = True
        assert (await asyncio.to_thread(board.connect)).serial == "EMULATED-GRBL"


@pytest.mark.parametrize(
    ("driver", "spoil", "message"),
    [
        ("grbl", lambda peer: setattr(peer, "has_door_input", False), "SAFETY_DOOR_INPUT_PIN"),
        ("grbl", lambda peer: peer.ignored_settings.add(100), r"not keep the setting \$100=100"),
        ("grbl", lambda peer: setattr(peer, "startup_line", "G0X90"), r"start-up line \$N0=G0X90"),
        ("icl_rs", lambda peer: peer.registers.update({1: 4000}), "4000 pulses a turn, not 10000"),
        ("icl_rs", lambda peer: peer.registers.update({0x6000: 4}), "home by itself"),
        ("icl_rs", lambda peer: peer.registers.update({0x000F: 1}), "ignore its enable input"),
        ("icl_rs", lambda peer: peer.registers.update({0x0145: 0x88}), "wire would not stop"),
        ("icl_rs", lambda peer: peer.registers.update({0x0145: 0}), "wire would not stop"),
        ("icl_rs", lambda peer: peer.ignored_registers.add(0x6017), r"holds \[0\] at .*0x6017"),
    ],
)
async def test_a_badly_set_controller_is_refused(driver, spoil, message, tmp_path):
    async with blocking_half(driver, tmp_path) as (_, peer, hardware):
        spoil(peer)
        with pytest.raises(DeviceError, match=message):
            await asyncio.to_thread(hardware.connect)


async def test_a_silent_board_is_reported(tmp_path):
    async with blocking_half("grbl", tmp_path, boot_s=0, timeout_s=0.05) as (_, peer, board):
        peer.silent = True
        with pytest.raises(DeviceError, match="did not answer a reset"):
            await asyncio.to_thread(board.connect)


@pytest.mark.parametrize(
    ("driver", "change", "message"),
    [
        ("grbl", {"steps_per_deg": 5}, "coarser than `tolerance_deg`"),
        ("grbl", {"steps_per_deg": 2000}, "30,000 steps a second"),
        ("grbl", {"serial_port": "COM3"}, "serial_port"),
        ("icl_rs", {"gear_ratio": 1000}, "1 to 3000 rpm"),
        ("icl_rs", {"gear_ratio": 2}, "accelerate.*at least 91.6°/s²"),
        ("icl_rs", {"link": {}}, "either `host`"),
    ],
)
def test_impossible_settings_are_refused(driver, change, message, tmp_path):
    with pytest.raises(ValidationError, match=message):
        build(axis_emulator(driver, new_cell(), tmp_path).driver_settings | change)

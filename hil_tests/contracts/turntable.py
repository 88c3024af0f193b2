"""What every turntable promises. Each check takes a homed table at `here_deg`, and MOVES it."""

import asyncio

from drivers.turntable.interface import Turntable
from hil_tests.contracts import axis, require_refusal
from hil_tests.contracts.axis import AxisBench


async def check_an_interrupted_homing_is_no_home(bench: AxisBench[Turntable]) -> None:
    table = bench.device
    await bench.move_to(bench.there_deg)
    homing = asyncio.create_task(table.home())
    try:
        while not (await table.read()).moving:
            assert not (await asyncio.wait([homing], timeout=0.01))[0], "homing did not move it"
    finally:
        homing.cancel()
        await asyncio.gather(homing, return_exceptions=True)
    await table.stop()
    assert not (await table.read()).homed, "it claims a home that it did not reach"
    await require_refusal(bench.move_to(bench.here_deg), "a move without a home")
    await table.home()
    await bench.move_to(bench.here_deg)


async def check_it_homes_to_zero_after_reconnecting(bench: AxisBench[Turntable]) -> None:
    table = bench.device
    await table.close()
    await table.close()
    await require_refusal(table.read(), "reading a closed table")
    await table.connect()
    assert not (await table.read()).moving, "connecting moved it"
    await table.home()
    assert (await table.read()).homed, "it is not homed after homing"
    await bench.require_still_at(0)
    await bench.move_to(bench.here_deg)


CHECKS = (
    *axis.CHECKS,
    check_an_interrupted_homing_is_no_home,
    check_it_homes_to_zero_after_reconnecting,
)

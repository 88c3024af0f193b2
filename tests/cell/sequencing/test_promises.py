"""Seeded shifts of random presses, doors and faults. The bench's witness checks the promises."""

import asyncio
import random

import pytest

from cell.machine.states import HALTED, State
from cell.seeing.capture import CannotInspect
from drivers.panel.interface import Button
from tests.cell.sequencing.bench import any_part, make_recipe, running
from tests.virtual_time import run_virtually

DEVICES = ("arm", "turntable", "display", "camera", "panel")
FAULTS = [
    *(f"{device}_{failure}" for device in DEVICES for failure in ("error", "hang")),
    *("stuck_table", "table_not_homed", "stale_frame"),
]


def disturb(bench, rng):
    cell = bench.cell
    match rng.randrange(10):
        case 0:
            cell.set_door(closed=False)
        case 1:
            cell.set_estop(pressed=True)
        case 2 | 3:
            cell.inject(rng.choice(FAULTS))
        case 4:
            bench.storage.failing = set(rng.sample(["begin", "add_capture", "finish", "abort"], 2))
        case 5:
            bench.inference.running = False
        case 6:
            step = rng.choice([None, "front-b", "back-c", "finish"])
            bench.inference.errors[step] = CannotInspect("dark", "Too dark", "Clean the lens")
        case 7:
            cell.remove_part()
        case 8:
            button = rng.choice(list(Button))
            bench.pressed.append(button)
            cell.hold(button)
        case 9:
            bench.tap(rng.choice(list(Button)))


def mend(bench):
    """Everything but a lost home, which only homing mends."""
    cell = bench.cell
    cell.set_door(closed=True)
    cell.set_estop(pressed=False)
    cell.load_part(any_part())
    for fault in [each for each in FAULTS if each != "table_not_homed"]:
        cell.clear(fault)
    for button in Button:
        cell.release(button)
    bench.storage.failing, bench.inference.errors = set(), {}


async def shift(folder, seed):
    rng = random.Random(seed)
    sides = ("front", "back")[: rng.choice([1, 2])]
    async with running(folder, [make_recipe(sides=sides)]) as bench:
        shown, states = [], []
        bench.sequencer.status.subscribe_to_records(shown.append)
        bench.sequencer.status.subscribe(lambda status: states.append(status.machine.state))
        for _ in range(50):
            chance = rng.random()
            if chance < 0.15:
                disturb(bench, rng)
            elif chance < 0.45:
                mend(bench)
            else:
                bench.inference.verdict = rng.choice(["OK", "NOK", "REVIEW"])
                bench.tap("reset" if bench.state in HALTED else "start")
            await asyncio.sleep(rng.choice([0, 0.01, 0.1, 1, 2]) * rng.random())

        mend(bench)
        await asyncio.sleep(3.5)
        await bench.press("stop", "reset")
        if bench.status.machine.recovering:
            await bench.press("start")
        bench.inference.verdict = "OK"
        await bench.press(*["start"] * len(sides))
        assert (bench.state, bench.lit) == (State.IDLE, {"green", "safe_to_load"})
        assert [record.id for record in shown] == [record.id for record in bench.records]
        assert {r.views for r in bench.records if r.verdict != "ERROR"} == {3 * len(sides)}
        return states, list(bench.cell.log)


@pytest.mark.parametrize(
    "seed",
    [*range(20), *(pytest.param(seed, marks=pytest.mark.acceptance) for seed in range(20, 500))],
)
def test_the_promises_hold_and_the_cell_works_again(tmp_path, seed):
    run_virtually(shift(tmp_path, seed))


def test_one_seed_gives_one_trace(tmp_path):
    assert run_virtually(shift(tmp_path / "a", 1)) == run_virtually(shift(tmp_path / "b", 1))

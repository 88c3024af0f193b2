"""The real sequencer and store on simulated devices, with a witness for the promises."""

import asyncio
from contextlib import asynccontextmanager
from functools import cache

import pytest

from cell.configuration.recipe import Recipe
from cell.configuration.settings import Settings
from cell.control.devices import Devices
from cell.control.policy import BatchSchedule, Policy
from cell.control.sequencer import Sequencer
from cell.control.state_machine import State
from cell.control.status import Status, StatusFeed
from cell.control.storage import Storage
from cell.inspection.judgement import Suspicion
from cell.records.errors import StorageError
from cell.records.purpose import Purpose
from drivers.device import DeviceError
from drivers.sim.cell import SimulatedCell
from drivers.sim.parts import make_part
from tests.support.stored_parts import make_bundle, make_judgement, open_store
from tests.support.witness import Witness

SPEED_DEG_S = 40
RECOVERY_SPEED_DEG_S = SPEED_DEG_S / 4


def position(first_deg, second_deg, table_deg):
    return {"joints_deg": (first_deg, second_deg, 0, 0, 0, 0), "table_deg": table_deg}


def make_recipe(name="plate", sides=("front",)):
    def side(face):
        return {
            "name": face,
            "instruction": f"Show the {face}",
            "faces": [{"name": face, "outline": {"centre_mm": (0, 0), "diameter_mm": 50}}],
            "views": [
                {
                    "name": f"{face}-a",
                    "face": face,
                    "via": [position(8, 0, 0)],
                    **position(8, 8, 0),
                },
                {"name": f"{face}-b", "face": face, **position(16, 8, 20)},
                {"name": f"{face}-c", "face": face, **position(16, -8, 20)},
            ],
        }

    return Recipe(
        name=name,
        models="bundle",
        load_pose=position(0, 0, 0),
        lights=[
            {"name": "white", "kind": "white"},
            {"name": "ring", "kind": "lamps", "lamps": ["ring"]},
        ],
        sides=[side(face) for face in sides],
    )


def make_settings(**sections):
    simulated = {"driver": "simulated", "timeout_s": 0.5, "connect_timeout_s": 2}
    axis = simulated | {"speed_deg_s": SPEED_DEG_S, "accel_deg_s2": 200}
    defaults = {
        "camera": simulated,
        "display": simulated,
        "arm": axis,
        "turntable": axis,
        "panel": simulated | {"poll_s": 0.05, "lamps": ["ring"]},
        "inference": {"timeout_s": 5, "start_timeout_s": 5},
        "storage": {"timeout_s": 2},
    }
    return Settings(recipes=["recipe"], **defaults | sections)


def blank_cell():
    return SimulatedCell(0, "brushed_plate", render=False, joints_deg=(0,) * 6)


@cache
def any_part():
    return make_part("brushed_plate", 0)


class ScriptedInference:
    def __init__(self):
        self.running = False
        self.verdict = "OK"
        self.kinds = ()
        """Of the defects that each view finds."""
        self.view_s = 0.1
        self.errors = {}
        """By view name, None for the placement frame, `finish` or `suspicion`."""
        self.seen = []

    async def start(self):
        await asyncio.sleep(0 if self.running else 0.1)
        self.running = True

    async def begin(self, recipe):
        await self.work("begin")
        self.seen = []

    async def add(self, capture):
        await self.work(capture.view)
        self.seen.append(capture)
        return make_judgement("NOK", self.kinds).defects

    async def finish(self):
        await self.work("finish")
        return make_judgement(self.verdict, self.kinds)

    async def suspicion(self):
        await self.work("suspicion")
        return Suspicion(make_judgement("NOK", self.kinds).defects)

    async def close(self):
        self.running = False

    async def work(self, step):
        await asyncio.sleep(self.view_s)
        if not self.running:
            raise DeviceError("inference", "its process ended", "Press reset")
        if step in self.errors:
            raise self.errors[step]


class SlowStorage(Storage):
    """Takes time before and after each write, so that a stop can land on either side of it."""

    def __init__(self, store, setups):
        super().__init__(store, setups)
        self.write_s = 0.02
        self.failing = set()

    async def call(self, write, *args, **kwargs):
        await asyncio.sleep(self.write_s)
        if write.__name__ in self.failing:
            raise StorageError("Cannot write: the disk is full", "Free some space")
        result = write(*args, **kwargs)
        await asyncio.sleep(self.write_s)
        return result


def make_sequencer(devices, inference, storage, recipes, **policy):
    """For production, with models of the first recipe that know only simulated parts."""
    max_rejects = devices.settings.production.max_rejects_in_a_row
    feed = StatusFeed(Status(recipes[0].name, max_rejects_in_a_row=max_rejects))
    policy = Policy(BatchSchedule(feed), simulated_models=[recipes[0].name], **policy)
    by_name = {recipe.name: recipe for recipe in recipes}
    return Sequencer(devices, feed, inference, {Purpose.PRODUCTION: storage}, by_name, policy)


class Bench(Witness):
    def __init__(self, store, bundle, recipes, settings, cell):
        super().__init__(cell or blank_cell(), store.records, RECOVERY_SPEED_DEG_S)
        self.cell.load_part(any_part())
        self.store, self.inference = store, ScriptedInference()
        self.storage = SlowStorage(store, {r.name: store.keep(r, None, bundle) for r in recipes})
        roles = ("camera", "arm", "turntable", "display", "panel", "scanner")
        fitted = {role: getattr(self.cell, role) for role in roles if getattr(settings, role)}
        devices = Devices(settings, **fitted)
        sequencer = make_sequencer(devices, self.inference, self.storage, recipes)
        self.attend(sequencer)
        self.turns_parts, self._owes_turn = True, False
        sequencer.status.subscribe(self._turn_over)

    def _turn_over(self, status):
        if status.machine.state is State.HOLDING:
            self._owes_turn = self.turns_parts
        elif status.machine.state is State.HELD and self._owes_turn:
            self._owes_turn = False
            self.cell.turn_part_over()


@asynccontextmanager
async def running(folder, recipes=None, cell=None, before=None, **sections):
    """A started daemon. On the way out it is shut down, and the promises are checked."""
    with open_store(folder / "data") as store:
        bundle = make_bundle(folder / "bundle")
        bench = Bench(store, bundle, recipes or [make_recipe()], make_settings(**sections), cell)
        if before:
            before(bench)
        daemon = asyncio.create_task(bench.sequencer.run())
        try:
            await bench.rest()
            yield bench
        finally:
            bench.sequencer.shut_down("the test")
            await asyncio.wait_for(daemon, 60)
        if bench.violations:
            pytest.fail(f"promises were broken: {bench.violations}")
        assert not any(exposure.moving for exposure in bench.exposures)
        assert (bench.cell.moving, bench.lit, bench.cell.lamps) == (False, set(), set())
        assert bench.storage.failing or not store.records.unfinished()

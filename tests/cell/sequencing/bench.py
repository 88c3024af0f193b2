"""The real sequencer and store on simulated devices, with a witness for the promises."""

import asyncio
from contextlib import asynccontextmanager
from functools import cache

import pytest

from cell.configuration.recipe import Recipe
from cell.configuration.settings import Settings
from cell.daemon.storage import ThreadedStorage
from cell.judging.judgement import Verdict
from cell.machine.states import State
from cell.records.errors import StorageError
from cell.records.reader import Search
from cell.sequencing.devices import Devices
from cell.sequencing.sequencer import Sequencer
from drivers.device import DeviceError
from drivers.panel.interface import Button
from drivers.sim.cell import Exposure, Motion, SimulatedCell
from drivers.sim.parts import make_part
from tests.cell.records.parts import make_bundle, make_judgement, open_store

SPEED_DEG_S = 40
RECOVERY_SPEED_DEG_S = SPEED_DEG_S / 4
LAMPS = {Verdict.OK: (1, 0, 0), Verdict.REVIEW: (0, 1, 0), Verdict.NOK: (0, 0, 1)}


def station(first_deg, second_deg, table_deg):
    return {"joints_deg": (first_deg, second_deg, 0, 0, 0, 0), "table_deg": table_deg}


def make_recipe(name="plate", sides=("front",)):
    def side(face):
        return {
            "name": face,
            "instruction": f"Show the {face}",
            "faces": [{"name": face, "outline": {"centre_mm": (0, 0), "diameter_mm": 50}}],
            "views": [
                {"name": f"{face}-a", "face": face, "via": [station(8, 0, 0)], **station(8, 8, 0)},
                {"name": f"{face}-b", "face": face, **station(16, 8, 20)},
                {"name": f"{face}-c", "face": face, **station(16, -8, 20)},
            ],
        }

    return Recipe(
        name=name,
        models="bundle",
        load_pose=station(0, 0, 0),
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
        """By view name, None for the placement frame, or `finish`."""
        self.seen = []

    async def start(self):
        await asyncio.sleep(0 if self.running else 0.1)
        self.running = True

    async def begin(self, recipe):
        await self._work("begin")
        self.seen = []

    async def add(self, capture):
        await self._work(capture.view)
        self.seen.append(capture)
        return make_judgement("NOK", self.kinds).defects

    async def finish(self):
        await self._work("finish")
        return make_judgement(self.verdict, self.kinds)

    async def close(self):
        self.running = False

    async def _work(self, step):
        await asyncio.sleep(self.view_s)
        if not self.running:
            raise DeviceError("inference", "its process ended", "Press reset")
        if step in self.errors:
            raise self.errors[step]


class SlowStorage(ThreadedStorage):
    """Takes time before and after each write, so that a stop can land on either side of it."""

    def __init__(self, store, setups):
        super().__init__(store, setups)
        self.write_s = 0.02
        self.failing = set()

    async def _run(self, call):
        await asyncio.sleep(self.write_s)
        if call.func.__name__ in self.failing:
            raise StorageError("Cannot write: the disk is full", "Free some space")
        result = call()
        await asyncio.sleep(self.write_s)
        return result


class Bench:
    def __init__(self, store, bundle, recipes, settings, cell):
        self.cell = cell or SimulatedCell(0, "brushed_plate", render=False, joints_deg=(0,) * 6)
        self.cell.load_part(any_part())
        self.store, self.inference = store, ScriptedInference()
        self.storage = SlowStorage(store, {r.name: store.keep(r, None, bundle) for r in recipes})
        self._witness_devices()
        roles = ("camera", "arm", "turntable", "display", "panel", "scanner")
        fitted = {role: getattr(self.cell, role) for role in roles if getattr(settings, role)}
        self.sequencer = Sequencer(
            Devices(settings, **fitted),
            self.inference,
            self.storage,
            {recipe.name: recipe for recipe in recipes},
            simulated_models=[recipes[0].name],
        )
        self.violations = []
        self.pressed = []
        """Since the last stop or fault."""
        self.sequencer.status.subscribe(self._check_status)

    @property
    def status(self):
        return self.sequencer.status.current

    @property
    def state(self):
        return self.status.machine.state

    @property
    def records(self):
        return list(self.store.records.search(Search()))

    @property
    def motions(self):
        return [entry for entry in self.cell.log if isinstance(entry, Motion)]

    @property
    def exposures(self):
        return [entry for entry in self.cell.log if isinstance(entry, Exposure)]

    @property
    def lit(self):
        return {name for name, on in vars(self.cell.outputs).items() if on}

    async def until(self, condition):
        async with asyncio.timeout(60):
            await self.sequencer.status.wait_for(condition)

    async def reach(self, state):
        await self.until(lambda status: status.machine.state is state)

    async def rest(self):
        """Until nothing more happens by itself, and the panel shows it."""
        await asyncio.sleep(0.11)
        await self.until(lambda status: status.at_rest)
        await asyncio.sleep(0.06)

    def tap(self, button):
        self.pressed.append(button)
        self.cell.press(Button(button))

    async def press(self, *buttons):
        for button in buttons:
            self.tap(button)
            await self.rest()

    def _witness_devices(self):
        for device, method, check in [
            (self.cell.arm, "move_to", self._check_move),
            (self.cell.turntable, "move_to", self._check_move),
            (self.cell.turntable, "home", self._check_move),
            (self.cell.panel, "set_outputs", self._check_outputs),
        ]:
            setattr(device, method, _preceded_by(check, getattr(type(device), method), device))

    def _require(self, holds, promise):
        if not holds:
            self.violations.append((asyncio.get_running_loop().time(), self.state, promise))

    def _check_status(self, status):
        if status.machine.state in (State.STOPPING, State.ABORTING):
            self.pressed = []
        if status.last:
            self._require(self.store.records.get(status.last.id), "durable before it is shown")

    def _check_move(self, _target=None, speed_deg_s=0, _accel=None):
        after_reset = self.pressed[self.pressed.index("reset") :] if "reset" in self.pressed else []
        self._require("start" in after_reset, "reset and then start before any motion")
        self._require(not self.cell.outputs.safe_to_load, "safe-to-load is off before motion")
        recorded = self.store.records.unfinished()
        self._require(
            recorded or speed_deg_s <= RECOVERY_SPEED_DEG_S, "recorded, or a slow recovery"
        )

    def _check_outputs(self, outputs):
        if outputs.safe_to_load:
            parked = max(map(abs, self.cell.arm.true_joints_deg)) <= 0.1
            self._require(
                parked and not self.cell.moving, "safe-to-load only when parked and still"
            )
        lamps = (outputs.green, outputs.amber, outputs.red)
        if lamps in LAMPS.values():
            latest = list(self.store.records.search(Search(), newest_first=True, limit=1))
            stored = latest and not self.store.records.unfinished()
            self._require(stored and LAMPS.get(latest[0].verdict) == lamps, "lamp shows the record")


def _preceded_by(check, method, device):
    async def checked(*args):
        check(*args)
        await method(device, *args)

    return checked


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

import asyncio
import io
from dataclasses import replace
from types import SimpleNamespace
from typing import get_args

import pytest
from rich.console import Console

from cell.cli.live_view import LiveView
from cell.control.state_machine import Command, State
from cell.daemon.configuration import load_configuration
from cell.daemon.daemon import open_daemon
from cell.simulation.demo.controls import DemoControls
from cell.simulation.operator import CommandError, Loader, ScriptedOperator
from cell.web.messages import DemoChange, Plant
from drivers.sim.cell import SimulatedCell
from tests.support.example_daemons import EXAMPLES, make_panel_bundle, use_script
from tests.support.examples import PLATE
from tests.support.stored_parts import make_judgement
from tests.virtual_time import virtually


@pytest.fixture
def script(monkeypatch):
    return use_script(monkeypatch.setattr)


@pytest.fixture
def configuration(tmp_path, script):
    overrides = [
        f"inference.models={make_panel_bundle(tmp_path / 'panel')}",
        f"storage.data_dir={tmp_path / 'data'}",
        "panel.poll_s=0.2",
    ]
    return load_configuration(EXAMPLES / "simulated-cell.yaml", overrides)


async def serve(daemon, *work):
    await daemon.serve(*map(daemon.running, work))


@virtually
async def test_two_sided_parts_are_turned_over_behind_an_open_door(configuration, monkeypatch):
    bundles = {PLATE.name: configuration.bundles["painted-panel"]}
    configuration = replace(configuration, recipes={PLATE.name: PLATE}, bundles=bundles)
    with open_daemon(configuration) as daemon:
        feed, turned, turn = (
            daemon.sequencer.status,
            [],
            daemon.device_set.simulation.turn_part_over,
        )

        def note_turn():
            turned.append(feed.current.machine)
            turn()

        monkeypatch.setattr(daemon.device_set.simulation, "turn_part_over", note_turn)
        await serve(daemon, ScriptedOperator(daemon, 2).work)
    assert [(m.state, m.interlocks.door_closed) for m in turned] == [(State.HELD, False)] * 2
    assert feed.current.totals["OK"] == 2


@virtually
async def test_after_a_person_s_stop_the_operator_waits_for_their_reset_and_start(configuration):
    async def person():
        await feed.wait_for(lambda status: status.part and status.part.captured == 2)
        for command in (Command.STOP, Command.RESET, Command.START):
            daemon.sequencer.command(command, "keyboard")
            await asyncio.sleep(60)
            states.append(feed.current.machine.state)

    with open_daemon(configuration) as daemon:
        feed, states = daemon.sequencer.status, []
        await serve(daemon, ScriptedOperator(daemon, 2, supervised=True).work, person)
    assert states == [State.STOPPED, State.IDLE]
    assert (feed.current.totals["ERROR"], feed.current.totals["OK"]) == (1, 1)


@virtually
async def test_a_person_who_presses_start_sees_the_verdict_even_with_no_waits(configuration):
    async def person():
        for state, command in [(State.STOPPED, Command.RESET), (State.IDLE, Command.START)]:
            await asyncio.sleep(5)
            assert feed.current.machine.state is state
            daemon.sequencer.command(command, "keyboard")
        await feed.wait_for(lambda status: status.result and status.at_rest)
        await asyncio.sleep(1)
        shown.append(feed.current.result is not None)
        daemon.sequencer.shut_down("done")

    fast = configuration.settings.simulation.model_copy(update={"time_scale": 0})
    settings = configuration.settings.model_copy(update={"simulation": fast})
    with open_daemon(replace(configuration, settings=settings)) as daemon:
        feed, shown = daemon.sequencer.status, []
        operator = ScriptedOperator(daemon, supervised=True)
        operator.set_automatic(False)
        await serve(daemon, operator.work, person)
    assert shown == [True]


@pytest.mark.parametrize("columns", [60, 120])
@virtually
async def test_the_view_shows_the_verdict_and_keeps_markup_as_text(configuration, script, columns):
    async def finish():
        return make_judgement("NOK", ["[bold]scratch\x1b"])

    script.finish = finish
    with open_daemon(configuration) as daemon:
        view = LiveView(daemon.sequencer.status, lambda: ["dent"], "q quit")
        await serve(daemon, ScriptedOperator(daemon, 1).work)
    screen = io.StringIO()
    Console(file=screen, width=columns).print(view.render(columns))
    for text in ("SIMULATED", "✗ NOK", r"[bold]scratch\x1b", "7.0 mm", "Planted  dent", "Picture"):
        assert text in screen.getvalue()


@virtually
async def test_a_single_command_returns_at_rest_or_says_why_not(configuration):
    async def steps():
        await operator.feed.wait_for(lambda status: status.at_rest)
        with pytest.raises(CommandError, match="reset"):
            await operator.give(Command.START)
        operator.loader.serve(await operator.give(Command.RESET))
        await asyncio.sleep(1)
        assert (await operator.give(Command.START)).totals["OK"] == 1
        daemon.device_set.simulation.inject("arm_error")
        with pytest.raises(CommandError, match="arm"):
            await operator.give(Command.START)
        daemon.sequencer.shut_down("done")

    with open_daemon(configuration) as daemon:
        operator = ScriptedOperator(daemon)
        await serve(daemon, steps)


@pytest.mark.parametrize("command", [Command.RESET, Command.START])
@virtually
async def test_a_busy_cell_refuses_a_command_and_stays_halted_after_a_stop(configuration, command):
    async def steps():
        await feed.wait_for(lambda status: status.at_rest)
        operator.loader.serve(await operator.give(Command.RESET))
        await asyncio.sleep(1)
        daemon.sequencer.command(Command.START, "panel")
        await feed.wait_for(lambda status: status.machine.state is State.EXECUTE)
        giving = asyncio.create_task(operator.give(command))
        await asyncio.sleep(0.1)
        feed.subscribe(lambda status: after_stop.add(status.machine.state))
        daemon.sequencer.command(Command.STOP, "panel")
        await asyncio.sleep(30)
        (answer,) = await asyncio.gather(giving, return_exceptions=True)
        assert (type(answer), str(answer)) == (CommandError, "The cell is busy")
        daemon.sequencer.shut_down("done")

    with open_daemon(configuration) as daemon:
        operator, feed, after_stop = ScriptedOperator(daemon), daemon.sequencer.status, set()
        await serve(daemon, steps)
    assert after_stop == {State.STOPPING, State.STOPPED}


@pytest.mark.parametrize("kind", get_args(Plant))
def test_the_next_part_has_the_chosen_defect_and_no_other(kind):
    cell = SimulatedCell(1, "painted_panel", render=False)
    loader = Loader(cell, 1, scans=False)
    machine = SimpleNamespace(state=State.IDLE, parked=True)
    status = SimpleNamespace(
        machine=machine, state_changes=0, wanted_part=None, wants_good_part=False, leftover=None
    )
    loader.plant(kind, status)
    loader.serve(status)
    assert loader.truth == ([] if kind in ("good", "borderline_dent") else [kind])
    if kind == "borderline_dent":
        [dent] = cell.part.flaws
        assert dent.depth_um == 24 > 3 * dent.width_mm


async def at_the_demo(configuration, person):
    async def attend():
        await person(daemon, DemoControls(daemon.device_set.simulation, operator.loader, operator))
        daemon.sequencer.shut_down("done")

    with open_daemon(configuration) as daemon:
        operator = ScriptedOperator(daemon, supervised=True)
        operator.set_automatic(False)
        await serve(daemon, operator.work, attend)


async def press(daemon, *commands, wait_s=5):
    for command in commands:
        assert daemon.sequencer.command(command, "keyboard") is None
        await daemon.sequencer.status.wait_for(lambda status: status.at_rest)
        await asyncio.sleep(wait_s)


@virtually
async def test_the_chosen_part_outlasts_stops_and_its_verdict_stays_until_the_next(configuration):
    async def person(daemon, controls):
        feed, cell = daemon.sequencer.status, daemon.device_set.simulation
        await asyncio.sleep(1)
        await press(daemon, Command.RESET)
        controls.change(DemoChange(plant="scratch"))
        chosen = cell.part
        await press(daemon, Command.STOP, Command.RESET)
        assert (cell.part is chosen, controls.state().plant) == (True, "scratch")

        daemon.sequencer.command(Command.START, "keyboard")
        await feed.wait_for(lambda status: status.part and status.part.captured)
        await press(daemon, Command.STOP, Command.RESET, Command.START)
        assert (cell.part is chosen, controls.state().plant) == (True, None)
        await press(daemon, Command.START, wait_s=30)
        assert (cell.part is chosen, feed.current.result.verdict) == (True, "OK")

        assert controls.state().keeps_part
        controls.change(DemoChange(next_part=True))
        await asyncio.sleep(5)
        assert (cell.part in (chosen, None), feed.current.result) == (False, None)
        assert not controls.state().keeps_part

    await at_the_demo(configuration, person)

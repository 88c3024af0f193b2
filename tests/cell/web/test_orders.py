"""What the daemon does with a browser's wishes, and how it opens the station."""

import re
import socket
import time
from unittest.mock import Mock

import pytest

from cell.configuration.documents import ConfigError
from cell.configuration.settings import WebSettings
from cell.control.faults import Fault
from cell.control.state_machine import Command, State
from cell.daemon.daemon import open_daemon
from cell.records.audit import read_audit
from cell.records.reader import Records
from cell.simulation.demo.controls import DemoControls
from cell.simulation.operator import ScriptedOperator
from cell.web.messages import DemoChange, Order, Press, RecipeChoice, as_line
from cell.web.service import (
    disk_health,
    is_for_this_pc_only,
    obey,
    serve_station,
    state_of,
)
from tests.cell.line.cells import command, configure, rest, serving
from tests.cell.web.cells import two_view_recipes
from tests.support.line_peers import free_port

MAY_START = "web.allow_start=true"


def refusal(daemon, wish, age_s=0, demo=None):
    order = Order(number=0, actor="plc", sent_s=time.monotonic() - age_s, wish=wish)
    return obey(order, daemon, demo).refusal


def press(daemon, name, turns_ago=0, seen_ago_s=0):
    turn = daemon.sequencer.status.current.state_changes - turns_ago
    return Press(command=name, turn=turn, stamp_s=time.monotonic() - seen_ago_s)


async def test_a_cell_copied_from_the_example_takes_no_start_from_a_browser(tmp_path, monkeypatch):
    async with serving(tmp_path, monkeypatch) as (daemon, _):
        await command(daemon, "reset")
        assert "Only stop works" in refusal(daemon, press(daemon, "start"))


async def test_a_late_or_outdated_start_moves_nothing_but_a_late_stop_stops(tmp_path, monkeypatch):
    async with serving(tmp_path, monkeypatch, MAY_START) as (daemon, _):
        await command(daemon, "reset")
        assert "late" in refusal(daemon, press(daemon, "start"), age_s=2)
        for seen_ago_s in (3.1, -60):
            assert "late" in refusal(daemon, press(daemon, "start", seen_ago_s=seen_ago_s))
        assert "changed" in refusal(daemon, press(daemon, "start", turns_ago=1))
        assert daemon.sequencer.status.current.machine.state is State.IDLE
        assert refusal(daemon, Press(command="stop"), age_s=60) is None
        assert (await rest(daemon)).machine.state is State.STOPPED


async def test_a_fault_that_names_an_undecodable_file_is_still_shown(tmp_path, monkeypatch):
    async with serving(tmp_path, monkeypatch) as (daemon, _):
        daemon.sequencer.abort(Fault("storage", "Cannot read caf\udce9", "Rename it"))
        state = state_of(daemon, disk_health(daemon.store, min_free_mb=1e12), None)
        assert rb"Cannot read caf\\udce9" in as_line(state)
        assert (state.health[-1].name, state.health[-1].level) == ("Disk", "bad")


async def test_a_user_named_plc_is_not_the_plc(tmp_path, monkeypatch):
    async with serving(tmp_path, monkeypatch, MAY_START) as (daemon, _):
        daemon.sequencer.policy.plc = Mock(command_refusal=lambda by: by != "plc" and "PLC only")
        assert refusal(daemon, press(daemon, "reset")) == "PLC only"


async def test_under_a_plc_the_tile_asks_for_a_button_only_when_it_works(tmp_path, monkeypatch):
    def text():
        return state_of(daemon, disk_health(daemon.store, 0), None).tile.text

    plc = [f"plc.address=127.0.0.1:{free_port()}", "plc.control=plc", "plc.watchdog_s=60"]
    plc += ["plc.allow=[127.0.0.1]", "plc.recipes={1: painted-panel}"]
    async with serving(tmp_path, monkeypatch, *plc) as (daemon, _):
        assert text() == "Press reset"
        daemon.sequencer.policy.plc.notice_reset()
        assert text() == "Reset from the PLC"


async def test_a_recipe_is_chosen_only_between_parts(tmp_path, monkeypatch):
    async with serving(tmp_path, monkeypatch, two_view_recipes(tmp_path), MAY_START) as (daemon, _):
        await command(daemon, "reset")
        assert "No recipe" in refusal(daemon, RecipeChoice(recipe="lid"))
        assert refusal(daemon, RecipeChoice(recipe="door")) is None
        assert refusal(daemon, press(daemon, "start")) is None
        assert "between parts" in refusal(daemon, RecipeChoice(recipe="panel"))
        assert (await rest(daemon)).last.recipe == "door"


async def test_with_automatic_off_the_operator_loads_what_is_planted_and_waits(
    tmp_path, monkeypatch
):
    async with serving(tmp_path, monkeypatch) as (daemon, _):
        cell, feed = daemon.device_set.simulation, daemon.sequencer.status
        operator = ScriptedOperator(daemon, supervised=True)
        controls = DemoControls(cell, operator.loader, operator)
        assert controls.change(DemoChange(automatic=False, plant="lack_of_paint")) is None
        assert "No fault" in controls.change(DemoChange(faults={"gremlins": True}))
        await command(daemon, "reset")
        async with daemon.running(operator.work):
            await feed.wait_for(lambda status: not status.machine.interlocks.door_closed)
            await feed.wait_for(lambda status: status.machine.interlocks.door_closed)
            assert (cell.part.truth, feed.current.machine.state) == (["lack_of_paint"], State.IDLE)
            controls.change(DemoChange(plant="dent", automatic=True))
            await feed.wait_for(lambda status: status.last)
            assert controls.state().truth == ["dent"]


@pytest.mark.parametrize(
    ("host", "names", "private"),
    [("127.0.0.1", [], True), ("::1", [], True), ("0.0.0.0", [], False), ("::1", ["a"], False)],
)
def test_viewing_is_open_only_to_this_pc(host, names, private):
    assert is_for_this_pc_only(host, WebSettings(host_names=names)) is private


async def test_a_named_port_that_is_taken_or_a_bad_certificate_is_refused(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for settings, message in [
            ([f"web.address=127.0.0.1:{taken.getsockname()[1]}"], "web.address: cannot listen"),
            ([f"web.tls_certificate={__file__}", f"web.tls_key={__file__}"], "PEM certificate"),
        ]:
            with (
                open_daemon(configure(tmp_path, *settings)) as daemon,
                pytest.raises(ConfigError, match=message),
            ):
                await daemon.serve(serve_station(daemon))


async def test_the_daemon_audits_a_stop_for_which_the_station_no_longer_waits(
    tmp_path, monkeypatch
):
    stop = Order(number=0, actor="ann", sent_s=0, wish=Press(command="stop"), action="stop")
    async with serving(tmp_path, monkeypatch) as (daemon, _):
        await command(daemon, "reset")
        for _ in range(2):
            obey(stop, daemon, None)
    with Records.open(tmp_path / "data") as records:
        assert [entry.actor for entry in read_audit(records.database, action="stop")] == ["ann"]


async def test_no_device_is_called_sound_after_a_fault_without_having_been_asked(
    tmp_path, monkeypatch
):
    def health():
        state = state_of(daemon, disk_health(daemon.store, 0), None)
        return state.tile.text, {each.name: each.level for each in state.health}

    async with serving(tmp_path, monkeypatch) as (daemon, _):
        await command(daemon, "reset")
        for fault in ("camera_error", "arm_error"):
            daemon.device_set.simulation.inject(fault)
        await daemon.sequencer.status.wait_for(lambda now: now.machine.state is State.ABORTED)
        _, levels = health()
        assert (levels["Arm"], levels["Camera"]) == ("bad", "unknown")
        await command(daemon, "reset")
        text, levels = health()
        assert (levels["Arm"], levels["Camera"]) == ("bad", "bad")
        assert {"arm", "camera"} <= set(re.findall(r"\w+", text.lower()))


async def test_the_next_daemon_shows_the_part_that_had_no_verdict(tmp_path, monkeypatch):
    async with serving(tmp_path, monkeypatch) as (daemon, _):
        await command(daemon, "reset")
        daemon.sequencer.command(Command.START, "test")
        part = (await daemon.sequencer.status.wait_for(lambda status: status.part)).part
    async with serving(tmp_path, monkeypatch) as (daemon, _):
        await command(daemon, "reset")
        state = state_of(daemon, disk_health(daemon.store, 0), None)
    assert (state.tile.word, state.tile.part_id) == ("ERROR", part.part_id)
    assert (state.last.part_id, state.last_is_current) == (part.part_id, True)

"""The station's links, to the daemon and to a page, when one end hangs."""

import asyncio
import socket
import time
from types import SimpleNamespace

import pytest

from cell.web import service
from cell.web.link import DaemonLink
from cell.web.messages import Health, OrderAnswer, as_line
from cell.web.routes.cell import follow
from cell.web.service import state_of
from tests.cell.line.cells import serving


async def test_a_state_that_lay_in_the_link_is_not_passed_on(tmp_path, monkeypatch):
    async with serving(tmp_path, monkeypatch) as (daemon, _):
        state = state_of(daemon, Health(name="Disk", level="good", text=""), None)
    reader = asyncio.StreamReader()
    link = DaemonLink(reader, None)
    async with asyncio.TaskGroup() as group:
        group.create_task(link.listen())
        shown = group.create_task(link.state())
        for turn, age_s in [(1, 1), (2, -60)]:
            sent = state.model_copy(update={"turn": turn, "stamp_s": time.monotonic() - age_s})
            reader.feed_data(as_line(sent))
            await asyncio.sleep(0.01)
        reader.feed_eof()
    assert shown.result().turn == 2


async def test_a_stop_does_not_wait_behind_the_page_s_request_for_a_state():
    messages = [{"type": "websocket.receive", "text": text} for text in ("next", "stop")]
    messages.append({"type": "websocket.disconnect"})
    wishes = []

    async def receive():
        await asyncio.sleep(0)
        return messages.pop(0)

    async def ask(actor, wish, *_, **__):
        wishes.append(wish.command)
        return OrderAnswer(number=0, refusal=None)

    page = SimpleNamespace(
        accept=lambda: asyncio.sleep(0), receive=receive, cookies={}, client=None
    )
    station = SimpleNamespace(
        config=SimpleNamespace(open_viewing=True),
        feed=SimpleNamespace(next=lambda _: asyncio.Event().wait()),
        daemon=SimpleNamespace(ask=ask),
        sessions=SimpleNamespace(name_of=lambda _: None),
        cookie="cell",
    )
    await asyncio.wait_for(follow(page, station), 30)
    assert wishes == ["stop"]


async def test_a_station_that_reads_nothing_is_given_up(tmp_path, monkeypatch):
    monkeypatch.setattr(service, "HEARTBEAT_S", 0)
    monkeypatch.setattr(service, "HUNG_S", 0.01)
    ours, theirs = socket.socketpair()
    with ours, theirs:
        async with serving(tmp_path, monkeypatch) as (daemon, _):
            with pytest.RaisesGroup(pytest.RaisesExc(ConnectionError, match="hangs")):
                await service.StationSupervisor(daemon, None, None, None).converse(ours)

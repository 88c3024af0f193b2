"""The running cell: its state, and what may be asked of it."""

import asyncio
from contextlib import suppress
from typing import Literal

from fastapi import APIRouter, Depends, HTTPException, Response, WebSocket, WebSocketDisconnect
from pydantic import Field
from starlette.requests import HTTPConnection

from cell.records.errors import StorageError
from cell.web.access.screen import looks_freely
from cell.web.link import DaemonLost
from cell.web.messages import PATIENCE_S, DemoChange, Press, RecipeChoice, Strict
from cell.web.routes.parameters import AsOperator, TheRecords, TheStation, account_of, may_view
from cell.web.station import LiveState, Station
from cell.web.view_pictures import latest_frame_jpeg

router = APIRouter(prefix="/api", tags=["Cell"])

_RECHECK_S = 5
_SIGNED_OUT = 4401


class SeenState(Strict):
    turn: int = Field(description="From the state that the person saw. An older one is refused.")
    stamp_s: float = Field(description="From the same state. It is good for 3 s.")


@router.get("/live", dependencies=[Depends(may_view)])
async def live_state(station: TheStation) -> LiveState:
    """The cell now. A WebSocket at this address answers each "next" with the next state."""
    try:
        return await asyncio.wait_for(station.feed.next(), PATIENCE_S)
    except TimeoutError:
        raise DaemonLost from None


@router.websocket("/live")
async def follow(socket: WebSocket, station: TheStation) -> None:
    """A page asks for each state, so a stalled one costs nothing and is never sent old news."""
    await socket.accept()
    asked = asyncio.Event()
    async with asyncio.TaskGroup() as group:
        # Apart, so that a stop never waits for the next state or for the disk.
        answering = group.create_task(_answer(socket, station, asked))
        while (message := await socket.receive())["type"] == "websocket.receive":
            if message.get("text") == "stop":
                with suppress(DaemonLost):
                    await stop(station, socket)
            else:
                asked.set()
        answering.cancel()


async def _answer(socket: WebSocket, station: Station, asked: asyncio.Event) -> None:
    clock, check_due_s, live = asyncio.get_running_loop().time, 0.0, None
    with suppress(WebSocketDisconnect):
        while await asked.wait():
            asked.clear()
            if not looks_freely(socket, station.config) and clock() >= check_due_s:
                check_due_s = clock() + _RECHECK_S
                try:
                    account = await asyncio.to_thread(account_of, socket, station)
                except StorageError:
                    await socket.close()
                    return
                if account is None:
                    await socket.close(_SIGNED_OUT)
                    return
            live = await station.feed.next(live)
            await socket.send_text(live.model_dump_json())


@router.get("/live/frame", dependencies=[Depends(may_view)], response_class=Response)
def latest_frame(records: TheRecords) -> Response:
    """Of the part under way: the first exposure of its latest stored view, as a JPEG."""
    if jpeg := latest_frame_jpeg(records):
        return Response(jpeg, media_type="image/jpeg")
    return Response(status_code=204)


@router.post("/commands/stop", status_code=204)
async def stop(station: TheStation, request: HTTPConnection) -> None:
    """Stop the cell. It needs no log-in. Sending "stop" on the live WebSocket does the same."""
    # Nothing that could wait or fail, not even finding out who asks, comes before the stop.
    name = station.sessions.name_of(request.cookies.get(station.cookie, "")) or "anonymous"
    address = request.client and request.client.host
    await _order(station, name, Press(command="stop"), "stop", address=address)


@router.post("/commands/{command}", status_code=204)
async def reset_or_start(
    command: Literal["reset", "start"], seen: SeenState, station: TheStation, account: AsOperator
) -> None:
    """Reset or start. Needs the operator role, and the setting `web.allow_start`."""
    # The daemon audits every reset, wherever it comes from.
    action = "start" if command == "start" else None
    await _order(station, account.name, Press(command=command, **dict(seen)), action)


@router.put("/recipe", status_code=204)
async def choose_recipe(choice: RecipeChoice, station: TheStation, account: AsOperator) -> None:
    """Choose the recipe, between parts. Needs the operator role."""
    await _order(station, account.name, choice, "recipe_chosen", recipe=choice.recipe)


@router.patch("/demo", status_code=204)
async def change_demo(change: DemoChange, station: TheStation, account: AsOperator) -> None:
    """Plant a defect or inject a fault in `cell demo`. Needs the operator role."""
    details = change.model_dump(exclude_defaults=True)
    await _order(station, account.name, change, "demo_changed", **details)


async def _order(
    station: Station,
    actor: str,
    wish: Press | RecipeChoice | DemoChange,
    action: str | None,
    **details: object,
) -> None:
    answer = await station.daemon.ask(actor, wish, action, **details)
    if answer.refusal:
        raise HTTPException(409, answer.refusal)

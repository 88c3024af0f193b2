"""The station's port, under uvicorn."""

import asyncio
import socket
from contextlib import asynccontextmanager, closing

import pytest
import uvicorn
from starlette.applications import Starlette
from starlette.requests import ClientDisconnect
from starlette.responses import Response, StreamingResponse
from starlette.routing import Route, WebSocketRoute
from websockets.asyncio.client import connect

from cell.web import port as web_port
from tests.cell.web.cells import running
from tests.support.line_peers import Crowd, dribble
from tests.support.waiting import until

SHORT_S = 0.3


@asynccontextmanager
async def serving():
    async def echo(request):
        try:
            return Response(await request.body())
        except ClientDisconnect:
            return Response()

    async def slow_work():
        await asyncio.sleep(3 * SHORT_S)
        yield b"done"

    async def page(socket):
        await socket.accept()
        async for text in socket.iter_text():
            await socket.send_text(text)

    async def endless():
        while True:
            yield bytes(1 << 20)
            await asyncio.sleep(0)

    routes = [
        Route("/echo", echo, methods=["POST"]),
        Route("/work", lambda _: StreamingResponse(slow_work())),
        Route("/export", lambda _: StreamingResponse(endless())),
        WebSocketRoute("/live", page),
    ]
    port = web_port.Port(socket.create_server(("127.0.0.1", 0)).detach())
    app = port.guarding(Starlette(routes=routes))
    config = uvicorn.Config(app, lifespan="off", ws="websockets-sansio", log_config=None)
    server = uvicorn.Server(config)
    task = asyncio.create_task(server.serve([port]))
    try:
        yield port.getsockname()[1], server.server_state
    finally:
        server.should_exit = True
        await task


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(web_port, "CLIENT_TIMEOUT_S", SHORT_S)


@pytest.mark.parametrize(
    "start",
    [
        b"GET /work HTTP/1.1\r\nHost: ",
        b"POST /echo HTTP/1.1\r\nHost: a\r\nContent-Length: 1000000\r\n\r\n",
        b"POST /absent HTTP/1.1\r\nHost: a\r\nContent-Length: 1000000\r\n\r\n",
    ],
    ids=["head", "body", "unread body"],
)
async def test_a_request_that_never_ends_is_hung_up_on(impatient, start):
    async with serving() as (port, _):
        await dribble(port, start)


async def test_so_is_a_client_that_does_not_take_its_answer(impatient):
    async with serving() as (port, state):
        with socket.create_connection(("127.0.0.1", port)) as client:
            client.sendall(b"GET /export HTTP/1.1\r\nHost: a\r\n\r\n")
            await until(lambda: state.tasks)
            await until(lambda: not state.tasks and not state.connections)


async def test_neither_slow_work_nor_a_quiet_page_is_held_against_the_client(impatient):
    async with serving() as (port, _), connect(f"ws://127.0.0.1:{port}/live", proxy=None) as page:
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        with closing(writer):
            writer.write(b"GET /work HTTP/1.1\r\nHost: a\r\n\r\n")
            await reader.readuntil(b"done")
        await page.send("stop")
        assert await page.recv() == "stop"


async def test_a_crowd_takes_the_place_of_neither_an_open_page_nor_a_new_one(tmp_path):
    async def state(page):
        await page.send("next")
        return await page.recv()

    with running(tmp_path, "run") as cell:
        port, live = int(cell.address.rpartition(":")[2]), f"ws{cell.address[4:]}/api/live"
        async with connect(live, proxy=None, open_timeout=None) as page, Crowd(port) as crowd:
            assert await state(page)
            await crowd.join(120, b"GET / HTTP/1.1\r\n")
            await until(lambda: crowd.connected == web_port.MAX_CONNECTIONS_PER_PEER - 1)
            for host in (2, 3):
                await crowd.join(70, source=f"127.0.0.{host}")
            await until(lambda: crowd.connected == web_port.MAX_CONNECTIONS - 1)
            assert await state(page)
            async with connect(live, proxy=None, open_timeout=None) as another:
                assert await state(another)

"""Bounds the station's connections, and how long each may keep it waiting. uvicorn does neither."""

import asyncio
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from cell.line.listener import Connection, ConnectionLimiter

MAX_CONNECTIONS, MAX_CONNECTIONS_PER_PEER = 200, 100
_LIVE_S = 10
CLIENT_TIMEOUT_S = 60
"""For a request's head, for its body, and for taking each piece of an answer."""


class Port(socket.socket):
    """The listening socket. Clients count from their arrival, so also during a TLS handshake."""

    def __init__(self, descriptor: int) -> None:
        super().__init__(fileno=descriptor)
        self._connections = ConnectionLimiter(
            "web", MAX_CONNECTIONS, MAX_CONNECTIONS_PER_PEER, _LIVE_S
        )
        self._clients: dict[tuple[str, int], _Client] = {}

    def accept(self) -> tuple[socket.socket, Any]:
        for key in [key for key, client in self._clients.items() if client.gone]:
            self._forget(key)
        link, address = super().accept()
        client = _Client(link, address[0])
        if not self._connections.admit(client.connection):
            link.close()
            raise ConnectionAbortedError  # asyncio's sign that a client has left the queue.
        if address[:2] in self._clients:
            self._forget(address[:2]).connection.hang_up()
        self._clients[address[:2]] = client
        client.await_request()
        return link, address

    def guarding(self, app: ASGIApp) -> ASGIApp:
        async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
            # One that has already gone is served all the same: its request may be a stop.
            if client := self._clients.get(scope["client"]):
                await client.serve(app, scope, receive, send)
            else:
                await app(scope, receive, send)

        return guarded

    def _forget(self, address: tuple[str, int]) -> "_Client":
        client = self._clients.pop(address)
        self._connections.release(client.connection)
        client.stop_waiting()
        return client


class _Client:
    def __init__(self, link: socket.socket, peer: str) -> None:
        self._link, self._loop = link, asyncio.get_running_loop()
        self.connection = Connection(peer, self._hang_up)
        self._requests = 0
        self._idle: asyncio.TimerHandle | None = None

    @property
    def gone(self) -> bool:
        return self._link.fileno() < 0

    def await_request(self) -> None:
        if not self.gone:
            self._idle = self._loop.call_later(CLIENT_TIMEOUT_S, self._hang_up)

    def stop_waiting(self) -> None:
        if self._idle:
            self._idle.cancel()

    async def serve(self, app: ASGIApp, scope: Scope, receive: Receive, send: Send) -> None:
        """The time that `app` itself takes is not held against the client."""
        body_due_s = self._loop.time() + CLIENT_TIMEOUT_S
        owes_body = scope["type"] == "http"

        async def receive_in_time() -> Message:
            nonlocal owes_body
            if not owes_body:
                return await receive()
            with self._hanging_up_at(body_due_s):
                message = await receive()
            owes_body = message.get("more_body", False)
            return message

        async def send_in_time(message: Message) -> None:
            with self._hanging_up_at(self._loop.time() + CLIENT_TIMEOUT_S):
                await send(message)
            self.connection.mark_served()

        self.stop_waiting()
        self.connection.mark_served()
        self._requests += 1  # The next can begin while this one is still tidying up.
        try:
            await app(scope, receive_in_time, send_in_time)
        finally:
            self._requests -= 1
            if not self._requests:
                self.await_request()

    @contextmanager
    def _hanging_up_at(self, deadline_s: float) -> Iterator[None]:
        timer = self._loop.call_at(deadline_s, self._hang_up)
        try:
            yield
        finally:
            timer.cancel()

    def _hang_up(self) -> None:
        """uvicorn then sees the client leave, and closes the socket."""
        with suppress(OSError):
            self._link.shutdown(socket.SHUT_RDWR)

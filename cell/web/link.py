"""The station's end of its link to the daemon."""

import asyncio
import itertools
import time
from contextlib import suppress

from pydantic import TypeAdapter

from cell.web.messages import (
    HEARTBEAT_S,
    BatchWish,
    CellState,
    DemoChange,
    Order,
    OrderAnswer,
    Press,
    RecipeChoice,
    as_line,
)
from cell.web.setup_messages import SetupWish

_MESSAGE: TypeAdapter[CellState | OrderAnswer] = TypeAdapter(CellState | OrderAnswer)
_ANSWER_TIMEOUT_S = 5
_FRESH_S = HEARTBEAT_S + 0.1
"""Since the daemon sent it. With a page's own patience, this makes 2 s."""


class DaemonLost(Exception):
    def __str__(self) -> str:
        return "The daemon does not answer. Use the buttons on the cell"


class DaemonLink:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer = reader, writer
        self._numbers = itertools.count()
        self._answers: dict[int, asyncio.Future[OrderAnswer]] = {}
        self._state: CellState | None = None
        self._news = asyncio.Event()

    async def listen(self) -> None:
        """Returns when the daemon hangs up."""
        with suppress(ConnectionError):
            async for line in self._reader:
                message = _MESSAGE.validate_json(line)
                if isinstance(message, CellState):
                    self._state = message
                    self._news.set()
                    self._news = asyncio.Event()
                elif (waiting := self._answers.get(message.number)) and not waiting.done():
                    waiting.set_result(message)

    async def state(self, after: CellState | None = None) -> CellState:
        """The latest, as soon as there is a fresh one other than `after`."""
        while True:
            state = self._state
            if state and state is not after and time.monotonic() - state.stamp_s <= _FRESH_S:
                return state
            await self._news.wait()

    async def current(self) -> CellState:
        """Raises DaemonLost."""
        try:
            return await asyncio.wait_for(self.state(), _ANSWER_TIMEOUT_S)
        except TimeoutError:
            raise DaemonLost from None

    async def ask(
        self,
        actor: str,
        wish: Press | RecipeChoice | DemoChange | BatchWish | SetupWish,
        action: str | None = None,
        **details: object,
    ) -> OrderAnswer:
        """With an `action`, the daemon audits the order once it has changed something."""
        order = Order(
            number=next(self._numbers),
            actor=actor,
            sent_s=time.monotonic(),
            wish=wish,
            action=action,
            details=details,
        )
        answer: asyncio.Future[OrderAnswer] = asyncio.get_running_loop().create_future()
        self._answers[order.number] = answer
        try:
            async with asyncio.timeout(_ANSWER_TIMEOUT_S):
                self._writer.write(as_line(order))
                return await answer
        except TimeoutError:
            raise DaemonLost from None
        finally:
            del self._answers[order.number]

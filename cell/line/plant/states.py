"""The cell's state as the plant sees it, and a durable log of its changes."""

import asyncio
import uuid
from collections import deque
from collections.abc import Callable

import structlog

from cell.configuration.line import MQTT_QUEUE
from cell.control.provenance import may_leave
from cell.control.state_machine import AT_REST, State
from cell.control.status import Status
from cell.records.database import local_time
from cell.records.errors import StorageError
from cell.records.outbox import Outbox

log = structlog.get_logger()

_LASTING = AT_REST | {State.EXECUTE}
_MAX_UNSTORED = 1000


def state_to_json(status: Status) -> dict[str, object]:
    """Holds no verdict, so it says nothing about a part."""
    machine = status.machine
    return {
        "state": machine.state.name.capitalize(),
        "packml": machine.state.value,
        "fault": machine.fault and machine.fault.code,
        "instruction": status.instruction,
        "recipe": status.recipe,
        "provenance": status.provenance,
    }


class StateLog:
    """Puts each lasting state in the outbox, so that an outage leaves no gap in availability."""

    def __init__(self, outbox: Outbox, send_simulated: bool, on_stored: Callable[[], None]) -> None:
        self._outbox, self._send_simulated, self._on_stored = outbox, send_simulated, on_stored
        self._state: State | None = None
        self._unstored: deque[tuple[str, dict[str, object]]] = deque(maxlen=_MAX_UNSTORED)
        self._noticed, self._storing = asyncio.Event(), asyncio.Lock()

    def notice(self, status: Status) -> None:
        before, self._state = self._state, status.machine.state
        allowed = may_leave(status.provenance, self._send_simulated)
        if self._state is not before and self._state in _LASTING and allowed:
            time = local_time().isoformat(timespec="microseconds")
            # The ID is given here, since a commit that reports failure may still have happened.
            self._unstored.append((str(uuid.uuid4()), {"time": time, **state_to_json(status)}))
            self._noticed.set()

    async def run(self) -> None:
        while await self._noticed.wait():
            self._noticed.clear()
            await self.store()

    async def store(self) -> None:
        """What cannot be stored now goes with the next change."""
        async with self._storing:
            if not (batch := list(self._unstored)):
                return
            self._unstored.clear()
            try:
                await asyncio.to_thread(self._outbox.add, MQTT_QUEUE, "state", dict(batch))
            except StorageError as error:
                log.warning("state_not_stored", why=str(error))
                self._unstored = deque([*batch, *self._unstored], _MAX_UNSTORED)
            self._on_stored()

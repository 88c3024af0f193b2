"""Keeps a connection to the broker, for the outbox's messages and a retained, live status."""

import asyncio
import json
from collections.abc import Callable, Mapping
from contextlib import closing, suppress

import structlog

from cell.configuration.line import MQTT_QUEUE, MqttSettings
from cell.line.delivery import Rejected, Undelivered
from cell.line.plant.access import BrokerAccess
from cell.line.plant.session import Session
from cell.records.outbox import Message

log = structlog.get_logger()

FORMAT_VERSION = 1
_FIRST_RETRY_S, _LONGEST_RETRY_S = 0.25, 5.0


class MqttLink:
    """Keeps a connection to the broker, for the outbox's messages and the status."""

    name = MQTT_QUEUE

    def __init__(self, settings: MqttSettings, access: BrokerAccess) -> None:
        self._settings, self._access = settings, access
        self._status: Mapping[str, object] = {}
        self._status_changed = asyncio.Event()
        self._session: Session | None = None
        self._first_attempt_over = asyncio.Event()
        self._problem = ""

    def show(self, status: Mapping[str, object]) -> None:
        """Only the latest status is sent, and again on each new connection."""
        if status != self._status:
            self._status = status
            self._status_changed.set()

    async def send(self, message: Message) -> None:
        await self._first_attempt_over.wait()
        if self._session is None:
            raise Undelivered(self._problem)
        fields = {"message_id": message.id, **message.payload}
        await self._session.publish(*self._addressed(message.topic, fields))

    async def run(self, on_connect: Callable[[], None]) -> None:
        """Runs until cancelled."""
        retry_s, will = _FIRST_RETRY_S, self._addressed("status", {"online": False})
        loop = asyncio.get_running_loop()
        while True:
            began_s = loop.time()
            try:
                with closing(Session(self._settings, self._access, will)) as session:
                    async with asyncio.timeout(self._settings.timeout_s):
                        await session.open()
                    log.info("broker_connected", address=str(self._settings.address))
                    self._session, self._problem = session, ""
                    self._first_attempt_over.set()
                    on_connect()
                    await self._publish_status(session)
            except (OSError, Undelivered) as error:
                self._lose_connection(str(error) or "the broker did not answer in time")
            if loop.time() - began_s > _LONGEST_RETRY_S:
                retry_s = _FIRST_RETRY_S
            await asyncio.sleep(retry_s)
            retry_s = min(2 * retry_s, _LONGEST_RETRY_S)

    async def _publish_status(self, session: Session) -> None:
        while True:
            self._status_changed.clear()
            status = self._addressed("status", {"online": True, **self._status})
            # A broker that forbids the status may still take the results.
            with suppress(Rejected):
                async with asyncio.timeout(self._settings.timeout_s):
                    await session.publish(*status, retain=True)
            changed = asyncio.create_task(self._status_changed.wait())
            try:
                await session.unless_ended(changed)
            finally:
                changed.cancel()

    def _lose_connection(self, problem: str) -> None:
        if problem != self._problem:
            log.warning("broker_unreachable", address=str(self._settings.address), why=problem)
        self._session, self._problem = None, problem
        self._first_attempt_over.set()

    def _addressed(self, topic: str, fields: Mapping[str, object]) -> tuple[str, str]:
        cell = self._settings.cell
        text = json.dumps({"format_version": FORMAT_VERSION, "cell": cell, **fields})
        return f"{self._settings.topic_prefix}/{cell}/{topic}", text

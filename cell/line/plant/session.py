"""One connection to an MQTT broker, driven by the event loop. Retrying is the outbox's job."""

import asyncio
import socket
import ssl
from collections.abc import Callable
from contextlib import suppress
from typing import Any, cast

from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion, MQTTProtocolVersion
from paho.mqtt.properties import Properties
from paho.mqtt.reasoncodes import ReasonCode

from cell.configuration.line import MqttSettings
from cell.line.delivery import Rejected, Undelivered
from cell.line.plant.access import BrokerAccess

_PROTOCOLS = {"5": MQTTProtocolVersion.MQTTv5, "3.1.1": MQTTProtocolVersion.MQTTv311}
_QOS = 1
_QUOTA_EXCEEDED = 0x97
_PACKET_OVERHEAD_BYTES = 10
_TICK_S = 1.0


class Session:
    """One connection to the broker, driven by the event loop. Retrying is the outbox's job."""

    def __init__(self, settings: MqttSettings, access: BrokerAccess, will: tuple[str, str]) -> None:
        """`will` is the topic and text that the broker publishes if the cell vanishes."""
        self._settings, self._loop = settings, asyncio.get_running_loop()
        self._client = client = Client(
            CallbackAPIVersion.VERSION2,
            client_id=f"{settings.topic_prefix}/{settings.cell}",
            protocol=_PROTOCOLS[settings.protocol],
            reconnect_on_failure=False,
        )
        client.will_set(*will, qos=_QOS, retain=True)
        if access.tls:
            client.tls_set_context(access.tls)
        if access.username:
            client.username_pw_set(access.username, access.password)
        self._socket: socket.socket | None = None
        self._accepted: asyncio.Future[None] = self._loop.create_future()
        self._ended: asyncio.Future[str] = self._loop.create_future()
        self._receipts: dict[int, asyncio.Future[ReasonCode]] = {}
        self._max_packet_bytes = settings.max_message_bytes
        self._tick: asyncio.TimerHandle | None = None

    async def open(self) -> None:
        """Raises OSError or Undelivered. Call `close` either way."""
        client, address = self._client, self._settings.address
        assert address is not None
        await asyncio.to_thread(
            client.connect, address.host, address.port, self._settings.keepalive_s
        )
        client.on_connect, client.on_publish = self._on_connect, self._on_publish
        client.on_disconnect, client.on_socket_close = self._on_disconnect, self._unwatch
        self._socket = cast(socket.socket | None, client.socket())
        if self._socket is None:
            raise Undelivered("the broker closed the connection")
        self._loop.add_reader(self._socket, self._turn, self._read)
        self._keep_alive()
        await self.unless_ended(self._accepted)

    def close(self) -> None:
        """Sends no DISCONNECT, so that the will marks the cell offline however it ended."""
        self._end("the connection was closed")
        if self._tick:
            self._tick.cancel()
        if open_socket := self._socket:
            self._unwatch()
            open_socket.close()

    async def publish(self, topic: str, text: str, retain: bool = False) -> None:
        """Returns once the broker has taken responsibility for the message."""
        if self._ended.done():
            raise Undelivered(self._ended.result())
        size, limit = len(topic + text) + _PACKET_OVERHEAD_BYTES, self._max_packet_bytes
        if limit and size > limit:
            raise Rejected(f"the message has {size} bytes, and the broker takes only {limit}")
        number = self._client.publish(topic, text, _QOS, retain).mid
        receipt = self._receipts[number] = self._loop.create_future()
        self._turn(self._client.loop_write)
        try:
            await self.unless_ended(receipt)
        except asyncio.CancelledError:
            self._end("the broker did not confirm a message in time")
            raise
        finally:
            del self._receipts[number]
        if (reason := receipt.result()).is_failure:
            failure = Undelivered if reason.value == _QUOTA_EXCEEDED else Rejected
            raise failure(f"the broker refused {topic}: {reason}")

    async def unless_ended(self, awaited: asyncio.Future[Any]) -> None:
        """Raises Undelivered if the connection ends first."""
        await asyncio.wait([awaited, self._ended], return_when=asyncio.FIRST_COMPLETED)
        if not awaited.done():
            raise Undelivered(self._ended.result())

    def _turn(self, work: Callable[[], object]) -> None:
        try:
            work()
        except Exception as error:  # paho raises whatever a malformed packet leads to.
            self._end(f"the broker's reply could not be read ({error!r})")
        if self._socket and self._client.want_write():
            self._loop.add_writer(self._socket, self._turn, self._client.loop_write)
        elif self._socket:
            self._loop.remove_writer(self._socket)

    def _read(self) -> None:
        self._client.loop_read()
        # Bytes that TLS has already decrypted do not make the socket readable again.
        while isinstance(self._socket, ssl.SSLSocket) and self._socket.pending():
            self._client.loop_read()

    def _keep_alive(self) -> None:
        self._turn(self._client.loop_misc)
        self._tick = self._loop.call_later(_TICK_S, self._keep_alive)

    def _on_connect(
        self, _: Client, __: Any, ___: Any, reason: ReasonCode, offered: Properties | None
    ) -> None:
        if reason.is_failure:
            self._end(f"the broker refused the connection: {reason}")
        else:
            announced = getattr(offered, "MaximumPacketSize", None)
            self._max_packet_bytes = self._max_packet_bytes or announced
            self._accepted.set_result(None)

    def _on_publish(self, _: Client, __: Any, number: int, reason: ReasonCode, ___: Any) -> None:
        if receipt := self._receipts.get(number):
            receipt.set_result(reason)

    def _on_disconnect(self, _: Client, __: Any, ___: Any, reason: ReasonCode, ____: Any) -> None:
        self._end(f"the connection to the broker was lost: {reason}")

    def _unwatch(self, *_: object) -> None:
        if self._socket:
            self._loop.remove_reader(self._socket)
            self._loop.remove_writer(self._socket)
        self._socket = None

    def _end(self, why: str) -> None:
        with suppress(asyncio.InvalidStateError):
            self._ended.set_result(why)

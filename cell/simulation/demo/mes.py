"""A small MES on loopback, which accepts every telegram and says what it got."""

import asyncio
import socket
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from xml.etree.ElementTree import Element, SubElement, tostring

from cell.daemon.daemon import Daemon
from cell.line.listener import ConnectionLimiter, listening
from cell.line.mes import length_prefixed, read_document

_MAX_TELEGRAM_BYTES = 10_000_000
_MAX_CONNECTIONS = 8


class LoopbackMes:
    def __init__(self, show: Callable[[str], None]) -> None:
        """Takes a free port at once, since the settings must name it."""
        self._show = show
        self._socket = socket.create_server(("127.0.0.1", 0))
        host, port = self._socket.getsockname()
        # A queue of its own: the data folder may hold telegrams that a real MES is still owed.
        self.overrides = [f"mes.address={host}:{port}", "mes.queue=demo-mes"]

    def close(self) -> None:
        self._socket.close()

    def serve(self, daemon: Daemon) -> AbstractAsyncContextManager[None]:
        settings = daemon.settings.mes
        connections = ConnectionLimiter("mes", _MAX_CONNECTIONS, _MAX_CONNECTIONS, live_s=0)

        async def answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            with connections.holding(writer):
                prefixed = settings.length_includes_prefix
                telegram = await read_document(reader, prefixed, _MAX_TELEGRAM_BYTES)
                self._show(_summary(telegram))
                reply, code = Element("root"), str(settings.accepted_codes[0])
                reply.extend(telegram.findall("header"))
                SubElement(SubElement(reply, "event"), "result", returnCode=code)
                writer.write(length_prefixed(tostring(reply), prefixed))
                await reader.read(1)

        return listening(self._socket, answer)


def _summary(telegram: Element) -> str:
    def read(path: str, attribute: str) -> str:
        return ", ".join(element.get(attribute, "") for element in telegram.iterfind(path))

    head, defects = "body/structs/resHead", read("body/structArrays/array/values/item", "name")
    return (
        f"MES received telegram {read('header', 'eventId')}: {read('event/*', 'identifier')}  "
        f"result {read(head, 'result')}  nioBits {read(head, 'nioBits')}  {defects}"
    ).rstrip()

"""Sends one telegram on each connection, so that a late reply can never answer another."""

import asyncio
import os
from xml.etree.ElementTree import Element

import structlog

from cell.configuration.line import MesSettings
from cell.line.defect_codes import DefectCodes
from cell.line.delivery import Rejected, Undelivered
from cell.line.mes.framing import frame, read_frame
from cell.line.mes.telegram import telegram
from cell.records.outbox import Message

log = structlog.get_logger()

_MAX_REMARK_LENGTH = 500


class MesLink:
    """Sends one telegram on each connection, so that a late reply can never answer another."""

    def __init__(self, settings: MesSettings, codes: DefectCodes) -> None:
        assert settings.address is not None
        self.name = settings.queue
        self._address, self._settings, self._codes = settings.address, settings, codes

    async def send(self, message: Message) -> None:
        settings = self._settings
        request = frame(telegram(message, settings, self._codes), settings.length_includes_prefix)
        try:
            reply = await self._exchange(request)
        except OSError as error:
            # asyncio words a failed connection for programmers. A look-up's errors are negative.
            cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error
            raise Undelivered(f"{self._address}: {cause}") from error
        self._check(reply, message)

    async def _exchange(self, request: bytes) -> Element:
        settings = self._settings
        reader, writer = await asyncio.open_connection(self._address.host, self._address.port)
        try:
            writer.write(request)
            return await read_frame(
                reader, settings.length_includes_prefix, settings.max_reply_bytes
            )
        finally:
            writer.transport.abort()

    def _check(self, reply: Element, message: Message) -> None:
        settings = self._settings
        header, result = reply.find("{*}header"), reply.find("{*}event/{*}result")
        try:
            code = int("" if result is None else result.get("returnCode", ""))
        except ValueError:
            raise Undelivered("the reply has no event/result with a numeric returnCode") from None
        remark = f"returnCode {code}: {_remarks(reply)}".removesuffix(": ")[:_MAX_REMARK_LENGTH]
        if code in settings.retry_codes:
            raise Undelivered(remark)
        # Before the ID, which an MES that could not read the telegram is unable to echo.
        if code not in settings.accepted_codes:
            raise Rejected(remark)
        echoed = None if header is None else header.get("eventId")
        if settings.echoes_event_id and echoed not in (None, str(message.sequence)):
            raise Undelivered(
                f"the reply is for event {echoed:.20}, not {message.sequence}. "
                "If this MES numbers its own replies, set mes.echoes_event_id to false"
            )
        if code != settings.accepted_codes[0]:
            log.warning("telegram_accepted_with_warning", id=message.id, remark=remark)


def _remarks(reply: Element) -> str:
    texts = [reply.findtext("{*}event/{*}result", "")]
    texts += [trace.get("text", "") for trace in reply.iterfind("{*}event/{*}trace/{*}trace")]
    return "; ".join(filter(None, map(str.strip, texts)))

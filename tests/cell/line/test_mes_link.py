import asyncio

import pytest

from cell.configuration.line import MesSettings
from cell.line.defect_codes import DefectCodes
from cell.line.delivery import OutboxSender, Rejected, Undelivered
from cell.line.mes import MesLink
from tests.cell.line.cells import message
from tests.support.line_peers import Mes, framed, item, reply
from tests.support.stored_parts import make_bundle, make_recipe, open_store, rejected, run_part

ACCEPTANCE = '<root><event><result returnCode="0"/></event></root>'


def link(mes, **settings):
    return MesLink(MesSettings(address=mes.address, **settings), DefectCodes())


async def byte_by_byte(writer, event_id):
    for byte in reply(event_id):
        writer.write(bytes([byte]))
        await asyncio.sleep(0)
        await asyncio.sleep(0)


@pytest.mark.parametrize(
    ("answer", "settings"),
    [
        (byte_by_byte, {}),
        (reply(41, -2, "a warning"), {}),
        (reply(41) + b"and more", {}),
        (framed(ACCEPTANCE), {}),
        (framed(ACCEPTANCE + "\0"), {}),
        (framed(ACCEPTANCE.encode("utf-8-sig")), {}),
        (framed(ACCEPTANCE.replace("<root>", '<root xmlns="urn:mes">')), {}),
        (reply(7), {"echoes_event_id": False}),
        (reply(41, 1), {"accepted_codes": [1]}),
    ],
)
async def test_replies_that_confirm_receipt(answer, settings):
    async with Mes(answer) as mes:
        await link(mes, **settings).send(message())
    assert [item(telegram, "messageId") for telegram in mes.telegrams] == ["message-id"]


@pytest.mark.parametrize(
    ("answer", "problem"),
    [
        (b"", "closed before a whole reply"),
        (reply(41)[:-1], "closed before a whole reply"),
        (b"\0\0\0\3", "length as 3 bytes"),
        (b"\xff\xff\xff\xff", "length as 4294967295 bytes"),
        (framed(ACCEPTANCE + " " * 65_536), "the limit is 65536"),
        (b"HTTP/1.1 400 Bad Request\r\n", "the limit is 65536"),
        (framed(b"\xfe\x00<root"), "well-formed"),
        (framed('<?xml version="1.0" encoding="unheard-of"?>' + ACCEPTANCE), "well-formed"),
        (framed('<!DOCTYPE root [<!ENTITY a "0">]>' + ACCEPTANCE), "DTDForbidden"),
        (framed("<root/>"), "no event/result"),
        (reply(41, "fine"), "numeric returnCode"),
        (reply(40), "for event 40, not 41"),
        (reply(41, 9, "busy"), "returnCode 9: busy"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_replies_that_confirm_nothing(answer, problem):
    async with Mes(answer) as mes:
        with pytest.raises(Undelivered, match=problem):
            await link(mes, retry_codes=[9]).send(message())


async def test_an_mes_that_is_down_is_named_in_plain_words():
    async with Mes(b"") as mes:
        pass
    with pytest.raises(Undelivered, match=f"^{mes.address}: Connection refused$"):
        await link(mes).send(message())


async def test_a_rejection_keeps_what_the_mes_said():
    refusal = framed(
        '<root><header eventId="0"/><event><result returnCode="-1">Schema</result>'
        '<trace><trace level="error" text="unknown station"/></trace></event></root>'
    )
    async with Mes(refusal) as mes:
        with pytest.raises(Rejected, match=r"^returnCode -1: Schema; unknown station$"):
            await link(mes).send(message())


async def test_a_late_reply_confirms_neither_its_telegram_nor_the_next(tmp_path):
    late = []

    async def silence(writer, event_id):
        late.append((writer, event_id))

    async def after_the_late_reply(writer, event_id):
        late[0][0].write(reply(late[0][1]))
        writer.write(reply(event_id, -1))

    with open_store(tmp_path / "data") as store:
        setup = store.keep(make_recipe(), None, make_bundle(tmp_path / "bundle"))
        a, b = (run_part(store, setup, destinations=["mes"]).uid for _ in range(2))
        async with Mes(silence, b"junk", reply(1), after_the_late_reply) as mes:
            sender = OutboxSender(store.outbox, link(mes), send_timeout_s=1, first_retry_s=0.01)
            delivering = asyncio.create_task(sender.run())
            await sender.drained()
            delivering.cancel()
            await asyncio.wait([delivering])
        assert [each.id for each in rejected(store.outbox, "mes")] == [b]
    assert [item(telegram, "messageId") for telegram in mes.telegrams] == [a, a, a, b]
    assert [telegram[0].get("eventId") for telegram in mes.telegrams] == ["1", "1", "1", "2"]

import asyncio
from contextlib import asynccontextmanager, suppress

import pytest

from cell.line.delivery import Courier, Rejected
from cell.records.errors import StorageError
from tests.cell.records.parts import make_bundle, make_recipe, open_store, run_part

SILENCE = object()


class Scripted:
    """Answers as its script says, and then accepts everything."""

    name = "mes"

    def __init__(self, *script):
        self.script = list(script)
        self.received = []
        self.silent = asyncio.Event()

    async def send(self, message):
        self.received.append(message.id)
        answer = self.script.pop(0) if self.script else None
        if answer is SILENCE:
            self.silent.set()
            await asyncio.Future()
        elif answer is not None:
            raise answer


@pytest.fixture
def store(tmp_path):
    with open_store(tmp_path / "data") as store:
        yield store


@pytest.fixture
def inspect_part(store, tmp_path):
    setup = store.keep(make_recipe(), None, make_bundle(tmp_path / "bundle"))
    return lambda: run_part(store, setup, destinations=["mes", "mqtt"]).uid


@pytest.fixture
def pauses(monkeypatch):
    taken, sleep = [], asyncio.sleep

    async def skip(seconds):
        taken.append(seconds)
        await sleep(0)

    monkeypatch.setattr(asyncio, "sleep", skip)
    return taken


@asynccontextmanager
async def running(store, destination, **options):
    courier = Courier(store.outbox, destination, **options)
    task = asyncio.create_task(courier.run())
    try:
        async with asyncio.timeout(20):
            yield courier
    finally:
        task.cancel()
        with suppress(asyncio.CancelledError):
            await task


async def test_an_outage_backs_off_and_keeps_the_order(store, inspect_part, pauses):
    a, b, c = (inspect_part() for _ in range(3))
    down = ConnectionRefusedError("down")
    mes = Scripted(*[down] * 5, None, KeyError("a bug"), SILENCE)
    async with running(store, mes, longest_retry_s=3, send_timeout_s=0.01) as courier:
        await courier.drained()
    assert mes.received == [a] * 6 + [b] * 3 + [c]
    assert pauses == [0.5, 1, 2, 3, 3, 0.5, 1]
    assert store.outbox.backlog() == {"mqtt": 3}
    assert courier.problem is None


async def test_a_rejected_message_is_kept_blocks_nothing_and_can_be_resent(store, inspect_part):
    a, b = inspect_part(), inspect_part()
    mes = Scripted(Rejected("unknown station"))
    async with running(store, mes) as courier:
        await courier.drained()
        (kept,) = store.outbox.rejected("mes")
        assert (mes.received, kept.id, kept.problem) == ([a, b], a, "unknown station")
        assert store.outbox.resend(kept.sequence)
        await courier.drained()
    assert mes.received == [a, b, a]
    assert not store.outbox.resend(kept.sequence)
    assert store.outbox.rejected("mes") == []


async def test_a_message_in_flight_at_shutdown_goes_again_under_its_id(store, inspect_part):
    a = inspect_part()
    mes = Scripted(SILENCE)
    async with running(store, mes):
        await mes.silent.wait()
    store.close()
    with open_store(store.data_dir) as again:
        async with running(again, mes) as courier:
            await courier.drained()
    assert mes.received == [a, a]


async def test_a_message_stored_just_after_the_outbox_looked_empty_is_not_missed(
    store, inspect_part
):
    late = []

    async def in_thread(function, *arguments):
        result = function(*arguments)
        if not late:
            late.append(inspect_part())
            courier.wake()
        return result

    mes = Scripted()
    async with running(store, mes, in_thread=in_thread) as courier:
        await courier.drained()
    assert mes.received == late


async def test_a_receipt_that_cannot_be_stored_means_sending_again(store, inspect_part, pauses):
    a = inspect_part()

    async def in_thread(function, *arguments):
        if function == store.outbox.note_attempt and not pauses:
            raise StorageError("The disk is full", "Free some space")
        return function(*arguments)

    mes = Scripted()
    async with running(store, mes, in_thread=in_thread) as courier:
        await courier.drained()
    assert mes.received == [a, a]
    assert "mes" not in store.outbox.backlog()

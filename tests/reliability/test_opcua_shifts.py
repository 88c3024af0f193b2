"""Seeded shifts in which the PLC speaks OPC UA. A failure names its seed."""

import random
from collections import Counter

import pytest

from cell.line.opcua.tags import Tags
from cell.line.plc.bank import InOrder
from tests.reliability.counts import in_batches
from tests.reliability.plant import plant_running
from tests.reliability.plc import WATCHDOG_S
from tests.reliability.shift import counts_of, work_at
from tests.virtual_time import run_virtually

WATCHING = {
    "address": "127.0.0.1:4840",
    "security": "none",
    "allow": "127.0.0.1",
    "send_simulated": True,
}
DRIVING = WATCHING | {"control": "plc", "watchdog_s": WATCHDOG_S}
_LINKS = [WATCHING, DRIVING | {"resets_after_people": True}, *[DRIVING] * 4]


async def work_shift(seed):
    rng = random.Random(seed)
    async with plant_running(sides=rng.choice([1, 2]), opcua=rng.choice(_LINKS)) as plant:
        counts = await work_at(plant, rng, seed)
    events = Counter(entry["event"] for entry in plant.log)
    assert not events["connection_failed"]
    seen = Counter(driven=plant.plc_drives, overtaken=events["plc_write_overtaken"])
    return counts + seen


def work_shifts(seeds):
    return counts_of(seeds, lambda seed: run_virtually(work_shift(seed)))


def test_the_promises_hold_and_the_cell_works_again():
    counts = work_shifts(range(4))
    assert min(counts[each] for each in ("OK", "NOK", "ERROR", "driven")) > 0


@pytest.mark.acceptance
def test_five_hundred_shifts():
    batches = [range(first, first + 100) for first in range(0, 500, 100)]
    counts = in_batches("opcua-shifts", batches, work_shifts)
    troubles = ("hold_bit", "lose_heartbeat", "restart_plc", "crash", "overtaken")
    assert min(counts[each] for each in troubles) >= 10


def obey_late_requests(registers, blocks):
    for address, values in blocks.items():
        registers.bank.write(address, values)


def pass_a_review(tags, sequence, record, result=Tags.result):
    fields = result(tags, sequence, record)
    return fields | {"Verdict": 1} if fields["Verdict"] == 3 else fields


@pytest.mark.acceptance
@pytest.mark.parametrize(
    ("owner", "name", "bug", "promise"),
    [
        (InOrder, "write_blocks", obey_late_requests, "4: a held or late bit"),
        (Tags, "result", pass_a_review, "2: the PLC reads the stored verdict"),
    ],
)
def test_the_shifts_find_a_planted_bug(monkeypatch, owner, name, bug, promise):
    monkeypatch.setattr(owner, name, bug)
    with pytest.raises(AssertionError, match=promise):
        work_shifts(range(300))

import asyncio

from cell.records.record import Decision
from cell.records.reviews import Reviews
from tests.reliability.plant import DRIVING_PLC, plant_running
from tests.reliability.stamps import Piece
from tests.virtual_time import virtually


async def decide(plant, record, decision):
    Reviews(plant.stored).add(record.id, decision, "quality", "Seen by eye", overrule=True)
    await asyncio.sleep(1)
    return plant.lit - {"safe_to_load"}


@virtually
async def test_the_lamp_turns_red_when_the_part_on_the_table_is_rejected():
    async with plant_running(sides=1) as plant:
        earlier, on_table = await plant.pass_a_part(), await plant.pass_a_part()
        assert await decide(plant, earlier, Decision.REJECT) == {"green"}
        assert await decide(plant, on_table, Decision.REJECT) == {"red"}
        assert await decide(plant, on_table, Decision.ACCEPT) == {"green"}


@virtually
async def test_rejecting_an_earlier_attempt_on_the_same_part_counts_too():
    async with plant_running(sides=1) as plant:
        first = await plant.pass_a_part()
        await plant.tend(lambda: Piece(first.part_id))
        assert (plant.status.last.attempt, "green" in plant.lit) == (2, True)
        assert await decide(plant, first, Decision.REJECT) == {"red"}
        await plant.pass_a_part()


@virtually
async def test_a_plc_that_has_not_yet_acknowledged_reads_the_rejection_too():
    async with plant_running(sides=1, plc=DRIVING_PLC) as plant:
        plant.plc.troubles.add("forgetful")
        record = await plant.pass_a_part()
        assert plant.plc.peek().verdict == 1
        assert await decide(plant, record, Decision.REJECT) == {"red"}
        assert plant.plc.outputs.verdict == 2

"""Good parts and known parts, taken by the running cell. The rules are the commands' own."""

import asyncio
from collections.abc import Sequence
from pathlib import Path

from cell.commissioning.collection.good_parts import good_parts_batch
from cell.commissioning.qualifying import LoadedQualification
from cell.daemon.batch_runner import BatchResult, BatchRunner
from cell.daemon.configuration import Configuration
from cell.qualification.known_parts import KnownPart
from cell.qualification.ledger import Ledger
from cell.records.purpose import Purpose
from cell.records.reader import Records


async def take_good_parts(runner: BatchRunner, name: str, count: int) -> BatchResult:
    recipe = await runner.recipe_for(name)
    await runner.run(batch := good_parts_batch(recipe, count), recipe, None)
    usable = sum(not record.outcome.error_code for record in batch.records)
    return BatchResult(usable == count, f"{usable} of {count} good parts were stored")


async def qualify_known_parts(
    runner: BatchRunner,
    configuration: Configuration,
    production: Records,
    name: str,
    parts: Sequence[KnownPart],
    candidate: Path,
    vouched_unseen: bool,
    actor: str,
) -> BatchResult:
    """As `cell qualify`: with the limits in the recipe's file, and resuming an unfinished run."""
    recipe, ledger = await runner.recipe_for(name), Ledger(production)
    qualification = await asyncio.to_thread(
        LoadedQualification, configuration, recipe, parts, candidate, vouched_unseen
    )
    trials = (await runner.store_for(Purpose.QUALIFICATION)).records
    batch = await asyncio.to_thread(qualification.batch, ledger, trials)
    try:
        await runner.run(batch, recipe, qualification.bundle)
    finally:
        # Also when the daemon ends, which must not lose a miss.
        entry = await asyncio.to_thread(qualification.record, ledger, trials, batch, actor)
    if entry is None:
        done = f"{len(batch.records)} of {len(batch.part_ids)} runs"
        return BatchResult(False, f"Ended after {done}. The same list and bundle resume it")
    if entry.passed:
        return BatchResult(True, "Qualified")
    return BatchResult(False, f"Not qualified. {'. '.join(entry.problems)}")

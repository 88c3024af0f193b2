"""SQLite notices only the damage that a query meets, so the whole database is read at start-up.

That takes longer with every part stored, so the cell does not wait for it. Meanwhile the store
checks what each part's retest rule rests on.
"""

import asyncio
from contextlib import AbstractAsyncContextManager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from cell.control.faults import Fault
from cell.control.sequencer import Sequencer
from cell.records.errors import RESTORE
from cell.records.reader import Records
from cell.records.store import Store
from cell.records.verification import database_problems

if TYPE_CHECKING:
    from cell.daemon.daemon import Daemon


def watch_for_damage(daemon: "Daemon") -> AbstractAsyncContextManager[None]:
    return daemon.running(partial(_check, daemon.sequencer, daemon.store))


async def _check(sequencer: Sequencer, store: Store) -> None:
    if problem := await _lasting_problem(store.data_dir):
        fault = Fault("storage", problem, f"Stop the daemon. {RESTORE}")
        sequencer.command_guards.append(lambda _source: str(fault))
        sequencer.abort(fault)


async def _lasting_problem(data_dir: Path) -> str | None:
    """On a connection of its own, and twice, since a read that fails once is no damage."""
    with Records.open(data_dir) as records:
        try:
            problem = await asyncio.to_thread(next, database_problems(records), None)
            return problem and await asyncio.to_thread(next, database_problems(records), None)
        finally:
            records.database.interrupt()

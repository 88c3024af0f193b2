"""The whole daemon with scripted models, and single messages without one."""

import asyncio
from contextlib import asynccontextmanager
from datetime import UTC, datetime

from cell.control.state_machine import Command
from cell.daemon.configuration import load_configuration
from cell.daemon.daemon import open_daemon
from cell.records.outbox import DeliveryState, OutboxMessage
from tests.support.bench import any_part
from tests.support.example_daemons import EXAMPLES, make_panel_bundle, use_script
from tests.support.waiting import PATIENCE_S

QUICK = ["simulation.time_scale=0", "arm.settle_s=0", "turntable.settle_s=0"]


def configure(folder, *overrides):
    folder.mkdir(exist_ok=True)
    models = make_panel_bundle(folder / "panel")
    places = [f"inference.models={models}", f"storage.data_dir={folder / 'data'}"]
    settings = [*places, "storage.min_free_mb=0", *QUICK, *overrides]
    return load_configuration(EXAMPLES / "simulated-cell.yaml", settings)


@asynccontextmanager
async def serving(folder, monkeypatch, *overrides):
    """Yields the daemon, once it waits for its reset, and its scripted inference."""
    inference = use_script(monkeypatch.setattr)
    with open_daemon(configure(folder, *overrides)) as daemon:
        daemon.device_set.simulation.load_part(any_part())
        async with asyncio.TaskGroup() as group:
            group.create_task(daemon.serve())
            try:
                await rest(daemon)
                yield daemon, inference
            finally:
                daemon.sequencer.shut_down("the test")


async def rest(daemon):
    async with asyncio.timeout(PATIENCE_S):
        return await daemon.sequencer.status.wait_for(lambda status: status.at_rest)


async def command(daemon, *names):
    for name in names:
        assert daemon.sequencer.command(Command[name.upper()], "test") is None
        status = await rest(daemon)
    return status


def defect(kind, **changes):
    place = {"face": "top", "x": 12.3456, "y": -4.0, "size": 7.5, "unit": "mm"}
    return {"kind": kind, "confidence": 0.97, **place, **changes}


def message(verdict="OK", kinds=(), sequence=41, topic="result", **changes):
    payload = {
        "uid": "inspection-uid",
        "part_id": "P-1",
        "attempt": 1,
        "finished_at": "2027-03-04T06:07:08.123456+01:00",
        "verdict": verdict,
        "reason": "as judged",
        "provenance": "real",
        "recipe": "plate",
        "defects": [defect(kind) for kind in kinds],
    }
    created_at = datetime(2027, 3, 4, tzinfo=UTC)
    return OutboxMessage(
        sequence,
        "message-id",
        "mes",
        topic,
        payload | changes,
        DeliveryState.PENDING,
        0,
        None,
        created_at,
    )

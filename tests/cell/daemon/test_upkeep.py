import threading

from cell.configuration.production import RetentionSettings
from cell.control.policy import Auditor
from cell.control.state_machine import Command, State
from cell.daemon import storage
from cell.records.audit import read_audit
from tests.support import stored_parts as parts
from tests.support.bench import running
from tests.virtual_time import run_virtually


def audit(bench):
    bench.sequencer.policy.auditor = Auditor(bench.sequencer.status, bench.store.audit)


def trail(bench, *actions):
    entries = read_audit(bench.store.records.database)
    return [(e.actor, e.action, e.details) for e in entries if e.action in actions]


async def inspect(bench, *verdicts):
    for bench.inference.verdict in verdicts:
        await bench.press("start")


def test_rejects_in_a_row_hold_the_cell_until_a_reset(tmp_path):
    async def shift():
        async with running(tmp_path, before=audit, production={"max_rejects_in_a_row": 2}) as bench:
            await bench.press("reset")
            await inspect(bench, "NOK", "OK", "NOK", "REVIEW")
            await bench.press("stop", "reset")
            await inspect(bench, "NOK")
            assert bench.status.instruction.startswith("Rejects in a row: 2")
            assert bench.lit == {"red", "safe_to_load"}

            motions = len(bench.motions)
            await inspect(bench, "OK")
            assert bench.sequencer.command(Command.START, "plc") == bench.status.hold
            await bench.press("reset")
            assert (len(bench.records), len(bench.motions)) == (5, motions)

            await inspect(bench, "NOK")
            assert (len(bench.records), bench.status.hold, bench.state) == (6, None, State.IDLE)
            *_, held, released = trail(bench, "held", "reset")
            assert released == ("panel", "reset", {"fault": None, "hold": held[2]["why"]})

    run_virtually(shift())


def test_faults_and_honoured_resets_are_audited_once(tmp_path):
    async def shift():
        async with running(tmp_path, before=audit) as bench:
            bench.cell.set_estop(True)
            await bench.rest()
            await bench.press("reset")
            bench.cell.set_estop(False)
            await bench.rest()
            await bench.press("reset", "reset")
            fault, reset = trail(bench, "fault", "reset")
            assert (fault[2]["code"], reset[2]["fault"]) == ("emergency_stop", "emergency_stop")

    run_virtually(shift())


def test_retention_reports_a_missing_archive_and_goes_on_once_it_is_back(tmp_path, monkeypatch):
    monkeypatch.setattr(storage, "SWEEP_PERIOD_S", 0.01)
    stalled, removed, clock = threading.Event(), threading.Event(), parts.Clock()
    monkeypatch.setattr(storage.log, "error", lambda *_, **__: stalled.set(), raising=False)
    monkeypatch.setattr(storage.log, "info", lambda *_, **__: removed.set(), raising=False)
    retention = RetentionSettings(ok={"max_days": 1}, archive_dir=tmp_path / "archive")
    with parts.open_store(tmp_path / "data", clock, retention=retention) as store:
        setup = store.keep(parts.make_recipe(), None, parts.make_bundle(tmp_path / "bundle"))
        record = parts.run_part(store, setup)
        clock.now = clock.now.replace(year=2028)
        with storage.Sweeper(store):
            assert stalled.wait(30)
            assert (record.path / "frames").exists()
            retention.archive_dir.mkdir()
            assert removed.wait(30)
        assert store.retention.problem is None
        assert not (record.path / "frames").exists()

"""Every small change to the fusion, interlock and outbox code must fail one of its tests."""

import json
import subprocess
import sys

import pytest

from tests.end_to_end.program import ROOT
from tests.reliability.counts import in_batches

TESTS = {
    "cell.inspection.verdict_rule": "tests/cell/inspection/test_verdict_rule.py",
    "cell.control.state_machine": "tests/cell/control/test_state_machine.py",
    "cell.control.stack_light": "tests/cell/control/test_state_machine.py",
    "cell.control.buttons": "tests/cell/control/test_buttons.py",
    "cell.records.outbox": "tests/cell/records/test_outbox.py",
    "cell.line.delivery": "tests/cell/line/test_delivery.py",
    "cell.line.queues": "tests/cell/line/test_queues.py",
    "cell.line.plc.handshake": "tests/cell/line/plc/test_rules.py"
    " tests/cell/line/plc/test_handshake.py",
}
HARMLESS = {
    "cell.records.outbox": ["module: 500 → 501", "next_pending: 1 → 2"],
    "cell.line.plc.handshake": [
        "module: 10 → 11",
        "_sets: 0 → 1",
        "alive: now_s - self._beat_s <= self._settings.watchdog_s"
        " → now_s - self._beat_s < self._settings.watchdog_s",
    ],
}
"""Survivors that change only a page size, a rate of polling, an unread bit or one instant."""


def mutate(module):
    program = [sys.executable, "-m", "tests.reliability.mutants", module, *TESTS[module].split()]
    found = json.loads(subprocess.check_output(program, cwd=ROOT).splitlines()[-1])
    assert set(found["survivors"]) == set(HARMLESS.get(module, ()))
    return {"mutants": found["mutants"], "harmless": len(found["survivors"])}


@pytest.mark.acceptance
@pytest.mark.parametrize("module", TESTS)
def test_no_mutant_survives(module):
    assert in_batches(f"mutants-{module}", [module], mutate)["mutants"] >= 15

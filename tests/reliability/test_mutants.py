"""Every small change to the fusion, interlock and outbox code must fail one of its tests."""

import json
import subprocess
import sys

import pytest

from tests.end_to_end.program import ROOT
from tests.reliability.counts import in_batches

TESTS = {
    "cell.judging.fusion": "tests/cell/judging/test_fusion.py",
    "cell.machine.states": "tests/cell/machine/test_states.py",
    "cell.machine.signals": "tests/cell/machine/test_states.py",
    "cell.machine.buttons": "tests/cell/machine/test_buttons.py",
    "cell.records.outbox": "tests/cell/records/test_outbox.py",
    "cell.line.delivery": "tests/cell/line/test_delivery.py",
    "cell.line.queues": "tests/cell/line/test_queues.py",
}
HARMLESS = {"cell.records.outbox": ["module: 500 → 501", "next_pending: 1 → 2"]}
"""Survivors that change only how many rows are fetched at a time."""


def mutate(module):
    program = [sys.executable, "-m", "tests.reliability.mutants", module, TESTS[module]]
    found = json.loads(subprocess.check_output(program, cwd=ROOT).splitlines()[-1])
    assert set(found["survivors"]) == set(HARMLESS.get(module, ()))
    return {"mutants": found["mutants"], "harmless": len(found["survivors"])}


@pytest.mark.acceptance
@pytest.mark.parametrize("module", TESTS)
def test_no_mutant_survives(module):
    assert in_batches(f"mutants-{module}", [module], mutate)["mutants"] >= 15

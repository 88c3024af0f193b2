"""Every small change to the verdict rule, interlocks and outbox must fail one of its tests."""

import ast
import importlib
import inspect
import json
import subprocess
import sys

import pytest

from tests.end_to_end.program import ROOT
from tests.reliability.counts import in_batches
from tests.reliability.mutants import marked_lines, mutants_of, unexplained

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


def mutate(module):
    program = [sys.executable, "-m", "tests.reliability.mutants", module, *TESTS[module].split()]
    found = json.loads(subprocess.check_output(program, cwd=ROOT).splitlines()[-1])
    assert found["problems"] == []
    return {"mutants": found["mutants"], "harmless": found["survivors"]}


@pytest.mark.acceptance
@pytest.mark.parametrize("module", TESTS)
def test_no_mutant_survives(module):
    assert in_batches(f"mutants-{module}", [module], mutate)["mutants"] >= 15


@pytest.mark.parametrize("module", TESTS)
def test_the_module_its_tests_and_its_marked_statements_exist(module):
    source = inspect.getsource(importlib.import_module(module))
    assert all((ROOT / file).is_file() for file in TESTS[module].split())
    assert marked_lines(source) <= {line for (line, _), _ in mutants_of(ast.parse(source))}


def test_a_marker_excuses_exactly_one_survivor_of_its_statement():
    marked = marked_lines("# Harmless mutant: a page size.\nROWS = 500\nCOLUMNS = 2\n")
    assert not unexplained([(2, "one")], marked)
    assert unexplained([(2, "one"), (2, "another")], marked) == ["line 2, one", "line 2, another"]
    assert unexplained([(2, "one"), (3, "another")], marked) == ["line 3, another"]
    assert unexplained([], marked) == ["line 2: the marker excuses no mutant"]

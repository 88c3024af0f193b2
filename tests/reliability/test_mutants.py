"""Every small change to the verdict rule, interlocks and outbox must fail one of its tests."""

import ast
import importlib
import inspect
import json
import subprocess
import sys

import pytest

from cell.control.panel import Buttons
from cell.control.status import stack_light
from tests.reliability.counts import in_batches
from tests.reliability.mutants import lines_of, marked_lines, mutants_of, unexplained
from tests.support.program import ROOT


def only(definition):
    return f"{definition.__module__}:{definition.__name__}"


TESTS = {
    "cell.inspection.verdict_rule": "tests/cell/inspection/test_verdict_rule.py",
    "cell.control.state_machine": "tests/cell/control/test_state_machine.py",
    only(stack_light): "tests/cell/control/test_state_machine.py",
    only(Buttons): "tests/cell/control/test_buttons.py",
    "cell.records.outbox": "tests/cell/records/test_outbox.py",
    "cell.line.delivery": "tests/cell/line/test_delivery.py tests/cell/line/test_queues.py",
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
def test_each_target_has_its_tests_mutants_and_marked_statements(module):
    name, _, definition = module.partition(":")
    tree = ast.parse(source := inspect.getsource(importlib.import_module(name)))
    assert all((ROOT / file).is_file() for file in TESTS[module].split())
    mutated = [line for (line, _), _ in mutants_of(tree)]
    assert marked_lines(source) <= set(mutated)
    lines = lines_of(tree, definition)
    assert sum(line in lines for line in mutated) >= 15


def test_a_definition_is_mutated_with_what_it_uses_and_nothing_else():
    tree = ast.parse("A = 1\nB = 2\ndef f(): return g()\ndef g(): return A\ndef h(): return B")
    assert lines_of(tree, "f") == {1, 3, 4}
    assert lines_of(tree, "") == {1, 2, 3, 4, 5}


def test_a_marker_excuses_exactly_one_survivor_of_its_statement():
    marked = marked_lines("# Harmless mutant: a page size.\nROWS = 500\nCOLUMNS = 2\n")
    assert not unexplained([(2, "one")], marked)
    assert unexplained([(2, "one"), (2, "another")], marked) == ["line 2, one", "line 2, another"]
    assert unexplained([(2, "one"), (3, "another")], marked) == ["line 3, another"]
    assert unexplained([], marked) == ["line 2: the marker excuses no mutant"]

"""Seeded shifts of the whole daemon. A failure names its seed, which repeats it exactly."""

import os
import subprocess
import sys

import pytest

from cell.control.state_machine import State
from tests.reliability.counts import in_batches
from tests.reliability.shift import counts_of, work_shift
from tests.support.program import ROOT
from tests.virtual_time import run_virtually


def work_shifts(seeds):
    return counts_of(seeds, lambda seed: run_virtually(work_shift(seed))[1])


@pytest.mark.parametrize("first", range(0, 200, 25))
def test_the_promises_hold_and_the_cell_works_again(first):
    counts = work_shifts(range(first, first + 25))
    assert min(counts[each] for each in ("OK", "NOK", "REVIEW", "ERROR", "EXECUTE")) > 0


@pytest.mark.acceptance
def test_ten_thousand_shifts():
    batches = [range(first, first + 250) for first in range(0, 10_000, 250)]
    counts = in_batches("shifts", batches, work_shifts)
    assert min(counts[state.name] for state in State) >= 50
    assert min(counts[code] for code in ("dark", "no_part", "daemon_died", "storage")) >= 20
    assert min(counts[link] for link in ("with_plc_drives", "with_broker")) >= 3000


def test_one_seed_gives_one_trace():
    first, again, other = (run_virtually(work_shift(seed))[0] for seed in (1, 1, 2))
    assert first == again != other


@pytest.mark.acceptance
def test_a_trace_does_not_depend_on_the_process():
    program = (
        "from tests.reliability.test_shifts import *\n"
        "for seed in range(30): print(run_virtually(work_shift(seed))[0])"
    )
    traces = {
        subprocess.check_output(
            [sys.executable, "-c", program], cwd=ROOT, env=os.environ | {"PYTHONHASHSEED": order}
        )
        for order in "12"
    }
    assert len(traces) == 1

"""Seeded parts keep their outcomes. Only new judging rules or a new simulator may change them."""

import json
from pathlib import Path

import pytest

from tests.support.program import cell

SEED = 5
FROZEN = [
    json.loads(line) for line in Path(__file__).with_name("verdicts.jsonl").read_text().splitlines()
]
_ROUNDING = {"score": 0.1, "x": 0.3, "y": 0.3, "size": 0.3, "height_um": 2}
"""Processors round differently, which may move an outline by a pixel."""


def require_frozen(found, frozen):
    for key, expected in frozen.items():
        if isinstance(expected, list):
            for each, its_expected in zip(found[key], expected, strict=True):
                require_frozen(each, its_expected)
        elif key in _ROUNDING and expected is not None:
            assert found[key] == pytest.approx(expected, abs=_ROUNDING[key]), (key, found)
        else:
            assert found[key] == expected, (key, found)


@pytest.mark.parametrize("parts", [4, pytest.param(len(FROZEN), marks=pytest.mark.acceptance)])
def test_the_stored_outcomes_are_the_frozen_ones(tmp_path, parts):
    cell("demo", "--parts", parts, "--seed", SEED, "--fast", "--data-dir", tmp_path)
    for stored, frozen in zip(cell("results", "--data-dir", tmp_path), FROZEN[:parts], strict=True):
        require_frozen(stored, frozen)

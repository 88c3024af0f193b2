"""Seeded parts keep their outcomes. Only new judging rules or a new simulator may change them."""

import json
from pathlib import Path

import pytest

from tests.support.program import cell

SEED = 5
FROZEN = [
    json.loads(line) for line in Path(__file__).with_name("verdicts.jsonl").read_text().splitlines()
]


def as_frozen(found, frozen):
    """Processors round differently, which may move an outline by a pixel."""
    return {key: found[key] for key in frozen} == pytest.approx(frozen, rel=0.02, abs=0.3)


@pytest.mark.parametrize("parts", [4, pytest.param(len(FROZEN), marks=pytest.mark.acceptance)])
def test_the_stored_outcomes_are_the_frozen_ones(tmp_path, parts):
    cell("demo", "--parts", parts, "--seed", SEED, "--fast", "--data-dir", tmp_path)
    for stored, frozen in zip(cell("results", "--data-dir", tmp_path), FROZEN[:parts], strict=True):
        whole = {key: value for key, value in frozen.items() if not isinstance(value, list)}
        assert as_frozen(stored, whole), stored
        for group in ("defects", "tolerated"):
            for finding, expected in zip(stored[group], frozen[group], strict=True):
                assert as_frozen(finding, expected), finding

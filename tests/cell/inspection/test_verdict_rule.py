import math
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cell.inspection.judgement import Verdict
from cell.inspection.verdict_rule import SEVERITY, Indication, decide_verdict

margins = st.floats(-20, 20)
sizes = st.floats(0, 3) | st.just(math.inf)
indications = st.builds(Indication, margins, margins, sizes, sizes, st.booleans())
growth = st.floats(0, 10)

CERTAIN = Indication(past_pass=5, past_reject=2, least_size=2, greatest_size=2.2, kind_unsure=False)


@pytest.mark.parametrize(
    ("change", "verdict"),
    [
        ({}, Verdict.NOK),
        ({"past_reject": 0, "least_size": 1}, Verdict.NOK),
        ({"past_reject": -1}, Verdict.REVIEW),
        ({"past_pass": 0, "past_reject": -3}, Verdict.REVIEW),
        ({"past_pass": -0.1, "past_reject": -3}, Verdict.OK),
        ({"least_size": 0.5, "greatest_size": 0.9}, Verdict.OK),
        ({"least_size": 0.9, "greatest_size": 1}, Verdict.REVIEW),
        ({"least_size": 0.5, "greatest_size": 0.6, "kind_unsure": True}, Verdict.REVIEW),
        ({"kind_unsure": True}, Verdict.NOK),
    ],
)
def test_one_indication(change, verdict):
    assert decide_verdict([replace(CERTAIN, **change)], complete=True) is verdict


@given(st.lists(indications), indications, st.tuples(*[growth] * 4), st.booleans(), st.booleans())
def test_worse_evidence_never_improves_a_verdict(others, before, by, unsure, complete):
    after = Indication(
        before.past_pass + by[0],
        before.past_reject + by[1],
        before.least_size + by[2],
        before.greatest_size + by[3],
        before.kind_unsure or unsure,
    )
    ranks = [
        SEVERITY.index(decide_verdict([*others, *each], complete))
        for each in ([], [before], [after])
    ]
    assert ranks == sorted(ranks)


@given(st.lists(indications))
def test_incomplete_evidence_never_passes_or_goes_to_review(evidence):
    assert decide_verdict(evidence, complete=False) in {Verdict.ERROR, Verdict.NOK}


@given(st.lists(indications), indications, st.sampled_from(list(vars(CERTAIN))[:4]))
def test_nan_never_passes(others, indication, field):
    broken = replace(indication, **{field: math.nan})
    assert decide_verdict([*others, broken], complete=True) in {Verdict.ERROR, Verdict.NOK}


@given(st.lists(indications), st.randoms())
def test_order_does_not_matter(evidence, random):
    assert decide_verdict(random.sample(evidence, len(evidence)), True) is decide_verdict(
        evidence, True
    )

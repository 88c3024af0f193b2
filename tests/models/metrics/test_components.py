"""Every expected count is worked out from the drawing."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis.extra.numpy import arrays
from scipy import ndimage

from models.metrics.components import ComponentCounts, count_components


def drawn(text):
    return np.array([[mark == "#" for mark in row] for row in text.split()])


SCRATCH = "........ ######## ........"


@pytest.mark.parametrize(
    ("predicted", "labelled", "counts", "f1"),
    [
        pytest.param("........ ###.#### ........", SCRATCH, (2, 2, 1, 1), 1, id="split scratch"),
        pytest.param(SCRATCH, "........ ###.#### ........", (1, 1, 2, 2), 1, id="split label"),
        pytest.param("#######. ######## ........", SCRATCH, (1, 1, 1, 1), 1, id="thick: 8 of 15"),
        pytest.param("######## ######## ........", SCRATCH, (1, 0, 1, 1), 0, id="thick: 8 of 16"),
        pytest.param("........ ####.... ........", SCRATCH, (1, 1, 1, 0), 0, id="half the length"),
        pytest.param("........ #####... .......#", SCRATCH, (2, 1, 1, 1), 2 / 3, id="and a speck"),
        pytest.param("#.. .#. ..#", "#.. .#. ...", (1, 1, 1, 1), 1, id="corners connect"),
        pytest.param("... ...", "##. ...", (0, 0, 1, 0), 0, id="nothing predicted"),
        pytest.param("##. ...", "... ...", (1, 0, 0, 0), 0, id="nothing labelled"),
        pytest.param("... ...", "... ...", (0, 0, 0, 0), None, id="both empty"),
        pytest.param("### ###", "### ###", (1, 1, 1, 1), 1, id="both full"),
    ],
)
def test_cases_on_paper(predicted, labelled, counts, f1):
    found = count_components(drawn(predicted), drawn(labelled))
    assert found == ComponentCounts(*counts)
    assert found.f1 == pytest.approx(f1)


def test_images_are_pooled_not_averaged():
    busy = count_components(drawn("#.#.#.#.."), drawn("#.#.#...#"))
    missed = count_components(drawn("..."), drawn("#.."))
    pooled = busy + missed + count_components(drawn("..."), drawn("..."))
    assert (pooled.precision, pooled.recall) == (3 / 4, 3 / 5)
    assert pooled.f1 == pytest.approx(2 / 3)


@given(arrays(bool, (2, 7, 9)))
def test_it_agrees_with_a_slow_count_by_scipy(masks):
    def slowly(mask, other):
        numbers, count = ndimage.label(mask, np.ones((3, 3)))
        return count, sum(other[numbers == n].mean() > 0.5 for n in range(1, count + 1))

    expected = ComponentCounts(*slowly(*masks), *slowly(*masks[::-1]))
    assert count_components(*masks) == expected
    assert count_components(masks[0].T * np.uint8(255), masks[1].T) == expected


def test_masks_of_different_sizes_are_refused():
    with pytest.raises(ValueError, match="cannot be compared"):
        count_components(drawn("##"), drawn("## ##"))

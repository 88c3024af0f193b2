from dataclasses import replace

import cv2
import numpy as np
import pytest

from drivers.device import Provenance
from tests.support import stored_parts as parts


@pytest.mark.parametrize("provenance", Provenance)
def test_a_stored_picture_says_if_it_is_not_of_a_real_part(store, setup, provenance):
    jpeg = cv2.imencode(".jpg", np.full((300, 400, 3), 90, np.uint8))[1].tobytes()
    started = store.begin(setup, part_id=None, provenance=provenance, devices={})
    judgement = replace(parts.make_judgement("NOK", ["dent"]), pictures={"top": jpeg})
    stored = cv2.imread(store.finish(started, judgement, 1).pictures["top"])
    changed = (np.abs(stored - 90.0) > 40).any(axis=2)
    assert changed[280:, :100].any() == (provenance is not Provenance.REAL)
    assert not changed[:280].any()

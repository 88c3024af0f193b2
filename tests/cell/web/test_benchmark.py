import json
import shutil

import pytest

from tests.support.peers import require_peer
from tests.support.program import invoke


@pytest.mark.acceptance
def test_the_station_meets_its_speed_targets(tmp_path):
    require_peer(shutil.which("chromium"), "chromium")
    result = invoke("bench", "pages", "--json", "--folder", tmp_path)
    figures = [json.loads(line) for line in result.stdout.splitlines()]
    assert {figure["limit"] for figure in figures} == {None, 2, 250, 500, 2000}
    assert [figure for figure in figures if not figure["within_limit"]] == []

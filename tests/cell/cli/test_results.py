import json
import time
from datetime import timedelta

import pytest

from tests.support import stored_parts as parts
from tests.support.program import invoke

NOISY_ID = "[red]\x1b[2J\nOK"


@pytest.fixture(scope="module")
def data_dir(tmp_path_factory):
    """The daemon still holds it, with a fourth part under way. Local time is UTC+1."""
    folder, clock = tmp_path_factory.mktemp("results"), parts.Clock()
    bundle = parts.make_bundle(folder / "bundle")
    with parts.open_store(folder / "a b?#%20", clock) as store, pytest.MonkeyPatch.context() as env:
        env.setenv("TZ", "CET-1")
        time.tzset()
        plate, door = (store.keep(parts.make_recipe(n), None, bundle) for n in ("plate", "door"))
        parts.run_part(store, plate, "NOK", ["dent"], "P1")
        clock.now += timedelta(hours=12)
        parts.run_part(store, plate, "OK", [], "P1")
        clock.now += timedelta(hours=12)
        parts.run_part(store, door, "OK", [], NOISY_ID)
        parts.begin(store, door)
        yield store.data_dir
    time.tzset()


def results(data_dir, *options):
    return invoke("results", "--data-dir", data_dir, *options)


@pytest.mark.parametrize(
    ("options", "ids"),
    [
        ([], [1, 2, 3]),
        (["--last", "2"], [3, 2]),
        (["--part", "P1"], [1, 2]),
        (["--part", NOISY_ID], [3]),
        (["--part", "' OR 1 --"], []),
        (["--verdict", "review"], [2]),
        (["--kind", "dent"], [1]),
        (["--recipe", "door"], [3]),
        (["--since", "2027-03-04", "--until", "2027-03-04"], [1, 2]),
        (["--since", "2027-03-04 06:30"], [2, 3]),
        (["--until", "2027-03-04T05:30Z"], [1]),
    ],
)
def test_filters_beside_a_running_daemon(data_dir, options, ids):
    result = results(data_dir, "--json", *options)
    assert result.exit_code == 0
    assert [json.loads(line)["id"] for line in result.stdout.splitlines()] == ids


def test_the_table_has_one_plain_line_per_part(data_dir):
    result = results(data_dir)
    _, rejected, held, noisy = result.stdout.splitlines()
    assert "2027-03-04 06:07:08  NOK" in rejected
    assert "simulated; dent 7.0 mm" in rejected
    assert "did not pass inspection 1" in held
    assert r"[red]\x1b[2J\nOK" in noisy
    assert "Inspection 4 has no verdict yet" in result.stderr


@pytest.mark.parametrize(
    "options",
    [
        ["--verdict", "good"],
        ["--since", "3/4/27"],
        ["--until", "9999-12-31"],
        ["--since", "2027-03-05", "--until", "2027-03-04"],
    ],
)
def test_a_bad_filter_is_named(data_dir, options):
    result = results(data_dir, *options)
    assert (result.exit_code, result.stdout) == (2, "")
    assert options[0] in result.stderr


def test_a_folder_without_records_is_named_and_left_alone(tmp_path):
    result = results(tmp_path)
    assert result.exit_code == 2
    assert f"{tmp_path} holds no records" in result.stderr
    assert list(tmp_path.iterdir()) == []

"""What a release stored must open for ever. If this fails, add a migration, not a new archive."""

import json
import sqlite3
from contextlib import closing

import pytest

from cell.configuration.calibration import Calibration
from cell.configuration.documents import load_document
from cell.configuration.recipe import Recipe
from cell.configuration.settings import Settings
from cell.daemon.configuration import load_configuration
from cell.evaluation.inspections import read_data
from cell.inspection.judgement import RULES_VERSION
from cell.qualification.fingerprint import fingerprint_of
from cell.records import database
from cell.web.access.sessions import Sessions
from models.data.entries import load
from tests.release.frozen import PASSWORD, RELEASES, objects, readings, thaw
from tests.support.program import invoke
from tests.support.stored_parts import alter


@pytest.fixture(params=RELEASES, ids=lambda archive: archive.name)
def cell(request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return thaw(tmp_path / "cell", request.param)


@pytest.fixture
def next_release(tmp_path, monkeypatch):
    """Gives this release one more migration than any archive has had."""
    migration = tmp_path / "9999_notes.sql"
    migration.write_text("CREATE TABLE notes (note TEXT) STRICT")
    database.MIGRATIONS.append(migration)
    yield
    database.MIGRATIONS.remove(migration)


def holds(found, expected):
    """A later release may say more, but nothing else."""
    if isinstance(expected, dict):
        return all(key in found and holds(found[key], each) for key, each in expected.items())
    if isinstance(expected, list):
        return len(found) == len(expected) and all(map(holds, found, expected))
    return found == expected


def test_there_is_an_archive():
    assert RELEASES


def test_its_records_say_what_they_said(cell):
    expected, found = json.loads((cell / "expected.json").read_text()), readings(cell)
    assert [part["verdict"] for part in expected["results data"]] == ["OK", "NOK"]
    assert [key for key in expected if not holds(found[key], expected[key])] == []
    versions = [part.get("rules_version", 1) for part in expected["results data"]]
    assert [part["rules_version"] for part in found["results data"]] == versions
    for folder in ("data", "data/trials", "backup"):
        assert objects("verify", "--data-dir", cell / folder)[-1]["problems"] == 0
    assert invoke("report", "--id=2", "--data-dir", cell / "data").exit_code == 0


@pytest.mark.parametrize("folder", ["data", "data/trials"])
def test_its_verdicts_come_out_again_from_their_frames(cell, folder):
    stored = objects("results", "--data-dir", cell / folder)
    replayed = objects("inspect", cell / folder / "inspections")
    for was, now in zip(stored, replayed, strict=True):
        assert now["verdict"] == was["verdict"]
        assert now["score"] == pytest.approx(was["score"], abs=0.1)
        for old, new in zip(was["defects"][:1], now["defects"][:1], strict=True):
            assert new["kind"] == old["kind"]
            for key in ("x", "y", "size"):
                assert new[key] == pytest.approx(old[key], abs=0.5)


def test_a_replay_names_the_rules_that_it_was_stored_under(cell):
    (version,) = {part["rules_version"] for part in objects("results", "--data-dir", cell / "data")}
    done = invoke("replay", "--all", "--last=1", "--json", "--data-dir", cell / "data")
    line = json.loads(done.stdout)
    assert (line["stored_rules_version"], line["rules_version"]) == (version, RULES_VERSION)
    note = f"1 stored under version {version} of the judging rules"
    assert (note in done.stderr) == (version != RULES_VERSION)


def test_once_migrated_its_chain_names_a_change_and_passes_on_to_a_backup(cell):
    data = cell / "data"
    assert invoke("migrate", "--data-dir", data).exit_code == 0
    counts = objects("verify", "--data-dir", data)[-1]
    assert objects("backup", "copy", "--data-dir", data)[-1]["problems"] == 0
    heads = [f"--head={counts[key]}" for key in ("head", "trials_head")]
    assert objects("verify", "--data-dir", "copy", *heads)[-1]["problems"] == 0
    alter(data, "UPDATE reviews SET decision = 'accept'")
    done = invoke("verify", "--data-dir", data)
    assert (done.exit_code, done.stdout) == (2, "Review 1 was altered after it was stored\n")


def test_its_settings_labels_accounts_and_ledger_open(cell):
    configuration = load_configuration(cell / "cell.yaml")
    assert configuration.calibration.revision == 1
    assert configuration.recipes["brushed-plate"].models.is_relative_to(cell / "data/activated")
    for path in (cell / "examples").rglob("*.yaml"):
        is_recipe, is_calibration = path.parent.name == "recipes", "calibration" in path.name
        load_document(path, Recipe if is_recipe else Calibration if is_calibration else Settings)
    (labelled,) = read_data(cell / "data").entries
    assert load(labelled).masks["scratch"].sum() == 120
    assert Sessions(cell / "data", 1, None).verify("quality", PASSWORD, "").role == "quality"
    (standing,) = objects("qualification", "--config", cell / "cell.yaml")
    assert standing["check"]["passed"]
    # Only new judging rules may void a qualification at an upgrade.
    recipe, bundle = configuration.recipes["brushed-plate"], configuration.bundles["brushed-plate"]
    now = fingerprint_of(recipe, configuration.calibration, bundle.sha256)
    assert now == standing["check"]["fingerprint"] | {"judging rules": str(RULES_VERSION)}


def test_its_backup_is_restored(cell, tmp_path):
    assert objects("restore", cell / "backup", "--data-dir", "spare")[-1]["problems"] == 0
    for folder in ("spare", "spare/trials"):
        verdicts = [part["verdict"] for part in objects("results", "--data-dir", folder)]
        assert verdicts == ["OK", "NOK"]


def format_of(folder):
    with closing(sqlite3.connect(folder / database.FILE_NAME)) as connection:
        return connection.execute("PRAGMA user_version").fetchone()[0]


@pytest.mark.usefixtures("next_release")
def test_a_later_release_reads_it_unchanged_and_writes_only_once_migrated(cell):
    data, content = cell / "data", (cell / "data" / database.FILE_NAME).read_bytes()
    before = objects("results", "--data-dir", data)
    assert invoke("verify", "--data-dir", data).exit_code == 0
    assert [part["verdict"] for part in objects("inspect", data / "inspections")] == ["OK", "NOK"]
    for words in (["review", 2, "--accept=dust"], ["backup", "copy"]):
        refused = invoke(*words, "--data-dir", data)
        assert (refused.exit_code, "the release that wrote it" in refused.stderr) == (2, True)
    assert (data / database.FILE_NAME).read_bytes() == content

    assert invoke("migrate", "--data-dir", data).exit_code == 0
    assert format_of(data) == format_of(data / "trials") == len(database.MIGRATIONS)
    assert objects("results", "--data-dir", data) == before
    assert invoke("review", 2, "--accept=dust", "--data-dir", data).exit_code == 0
    assert "unchanged" in invoke("migrate", "--data-dir", data).stderr

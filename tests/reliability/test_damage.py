"""A full or read-only disk, and damaged files: a named fault, no part accepted, nothing lost."""

import asyncio
import random
import shutil
import sqlite3
import subprocess
import sys
from collections import Counter
from contextlib import closing

import pytest

from cell.daemon import daemon
from cell.records import chain
from cell.records.database import FILE_NAME
from cell.records.errors import StorageError
from cell.records.record import Decision
from cell.records.replay import StoredInspection
from cell.records.reviews import Reviews
from cell.records.verification import inspection_problems
from tests.cell.records.test_durability import files_of
from tests.reliability.plant import plant_running
from tests.reliability.stamps import Piece, StampInspector
from tests.support.example_daemons import EXAMPLES, make_panel_bundle
from tests.support.program import ROOT, invoke
from tests.support.stored_parts import alter
from tests.virtual_time import run_virtually, virtually

_PAGE_BYTES = 4096
DAMAGES = {
    "emptied": lambda path: path.write_bytes(b""),
    "cut short": lambda path: path.write_bytes(path.read_bytes()[: path.stat().st_size // 2]),
    "zeroed": lambda path: path.write_bytes(bytes(path.stat().st_size)),
    "scrambled": lambda path: path.write_bytes(random.Random(0).randbytes(path.stat().st_size)),
    "removed": lambda path: path.unlink(),
}


@pytest.mark.acceptance
def test_a_real_disk_that_fills_at_any_moment_or_is_read_only(tmp_path):
    own_mounts = ["unshare", "--user", "--map-root-user", "--mount"]
    if subprocess.run([*own_mounts, "true"], check=False).returncode:
        pytest.skip("user namespaces are not allowed here")
    program = [sys.executable, "-m", "tests.reliability.small_disk", tmp_path, "4"]
    subprocess.run([*own_mounts, *program], cwd=ROOT, check=True)


@pytest.mark.parametrize(("trouble", "remedy"), [("full", "Free some"), ("read_only", "Check the")])
@virtually
async def test_no_part_starts_on_a_disk_that_cannot_be_written(trouble, remedy):
    async with plant_running(sides=1) as plant:
        earlier = await plant.pass_a_part()
        motions, plant.disk.trouble = plant.motions, trouble
        for _ in range(3):
            await plant.tend()
        assert (plant.status.machine.fault.code, plant.records) == ("storage", [earlier])
        assert (remedy in plant.status.instruction, plant.motions) == (True, motions)
        plant.disk.trouble = None
        await plant.pass_a_part()
        await plant.settle_accounts()


@virtually
async def test_a_database_that_is_removed_under_the_daemon_takes_no_verdict():
    async with plant_running(sides=1) as plant:
        earlier = await plant.pass_a_part()
        (plant.stored.data_dir / FILE_NAME).unlink()
        await plant.tend()
        assert "was removed or replaced" in plant.status.machine.fault.problem
        assert plant.status.last == earlier


@pytest.fixture(scope="module")
def rejected_part(tmp_path_factory):
    """A data folder in which part P-1 has been rejected."""

    async def reject():
        async with plant_running(sides=1, folder=folder) as plant:
            await plant.rest()
            for _ in range(2):
                await plant.tend(lambda: Piece("P-1", ("NOK", None)))
            await plant.deliver()
            assert plant.status.last.verdict == "NOK"

    folder = tmp_path_factory.mktemp("rejected")
    run_virtually(reject())
    return folder


async def retest_after_damage(folder):
    """How the daemon refused."""
    try:
        async with plant_running(sides=1, folder=folder) as plant:
            await plant.rest()
            for _ in range(4):
                await plant.tend(lambda: Piece("P-1"))
            await asyncio.sleep(0.3)
            assert plant.status.last is None, plant.status.last.verdict
            assert plant.motions == []
            assert "restore it from a backup" in plant.status.instruction
            return plant.status.machine.fault.code
    except StorageError as error:
        assert "restore it from a backup" in str(error)  # noqa: PT017
        return "did not start"


def damage_database(original, folder, offset, content):
    shutil.copytree(original, folder)
    with (folder / "data" / FILE_NAME).open("r+b") as file:
        file.seek(offset)
        file.write(content)
    frames = files_of(folder / "data" / "inspections")
    refusal = run_virtually(retest_after_damage(folder))
    assert files_of(folder / "data" / "inspections") == frames
    shutil.rmtree(folder)
    return refusal


@pytest.mark.parametrize("step", [17, pytest.param(1, marks=pytest.mark.acceptance)])
def test_any_lost_page_of_the_database_stops_production(rejected_part, tmp_path, step):
    size = (rejected_part / "data" / FILE_NAME).stat().st_size
    refusals = Counter(
        damage_database(rejected_part, tmp_path / "copy", offset, content)
        for offset in range(0, size, step * _PAGE_BYTES)
        for content in (bytes(_PAGE_BYTES), random.Random(offset).randbytes(_PAGE_BYTES))
    )
    print(refusals)
    assert refusals.keys() == {"storage", "did not start"}


async def never_done(*_):
    """As in a large database, whose check is still running when the first part comes."""
    await asyncio.Event().wait()


def offset_in(folder, tree, content):
    path = folder / "data" / FILE_NAME
    with closing(sqlite3.connect(f"{path.as_uri()}?immutable=1", uri=True)) as sql:
        (page,) = sql.execute(
            "SELECT rootpage FROM sqlite_schema WHERE name = ?", [tree]
        ).fetchone()
    return path.read_bytes().rindex(content, (page - 1) * _PAGE_BYTES, page * _PAGE_BYTES)


@pytest.mark.parametrize(
    ("tree", "sound", "flipped"),
    [
        ("inspections_by_part", b"P-1", b"P-3"),
        ("inspections", b"P-1", b"P-3"),
        ("inspections", b"NOK", b"NOJ"),
    ],
)
def test_a_flipped_bit_that_hides_a_rejection_is_found_before_the_whole_check_ends(
    rejected_part, tmp_path, monkeypatch, tree, sound, flipped
):
    offset = offset_in(rejected_part, tree, sound)
    monkeypatch.setattr(daemon, "check_for_damage", never_done)
    assert damage_database(rejected_part, tmp_path / "copy", offset, flipped) == "storage"
    if tree == "inspections_by_part":
        monkeypatch.setattr(chain, "part_alterations", lambda *_: [])
        with pytest.raises(AssertionError, match="OK"):
            damage_database(rejected_part, tmp_path / "unchecked", offset, flipped)


def test_a_flipped_bit_that_hides_a_reviewers_rejection_is_found_too(tmp_path, monkeypatch):
    async def pass_and_reject():
        async with plant_running(sides=1, folder=tmp_path / "sound") as plant:
            record = await plant.pass_a_part()
            Reviews(plant.stored).add(record.id, Decision.REJECT, "quality", "Seen by eye")

    run_virtually(pass_and_reject())
    # The entry's header: two integers that are both 1. The first turns to 0.
    offset = offset_in(tmp_path / "sound", "reviews_by_inspection", b"\x03\x09\x09")
    monkeypatch.setattr(daemon, "check_for_damage", never_done)
    assert damage_database(tmp_path / "sound", tmp_path / "copy", offset, b"\x03\x08") == "storage"


@virtually
async def test_no_part_waits_for_the_check(monkeypatch):
    monkeypatch.setattr(daemon, "check_for_damage", never_done)
    async with plant_running(sides=1) as plant:
        await plant.pass_a_part()


@pytest.mark.parametrize(
    "change",
    [
        "UPDATE inspections SET verdict = 'OK'",
        "DELETE FROM inspections; DELETE FROM outcomes; DELETE FROM starts; DELETE FROM captures;"
        "DELETE FROM defects; DELETE FROM kept_frames; DELETE FROM outbox; DELETE FROM chain",
    ],
)
def test_a_rejection_that_was_altered_or_wiped_stops_production(rejected_part, tmp_path, change):
    alter(shutil.copytree(rejected_part, tmp_path / "copy") / "data", change)
    assert run_virtually(retest_after_damage(tmp_path / "copy")) == "storage"


@virtually
async def test_a_damaged_frame_is_named_and_never_judged():
    async with plant_running(sides=1) as plant:
        record = await plant.pass_a_part()
        stored = StoredInspection.load(plant.stored, record)
        for path, content in files_of(record.frames_folder).items():
            for damage in DAMAGES.values():
                damage(path)
                assert str(path) in inspection_problems(plant.stored, record.id)[0]
                with pytest.raises(StorageError, match=path.name):
                    stored.replay(lambda _: StampInspector())
                path.write_bytes(content)


@pytest.mark.parametrize("damage", DAMAGES)
@pytest.mark.parametrize("file", ["bundle/manifest.json", "bundle/view.onnx", "calibration.yaml"])
def test_the_daemon_refuses_a_damaged_bundle_or_calibration(tmp_path, monkeypatch, file, damage):
    monkeypatch.chdir(tmp_path)
    make_panel_bundle(tmp_path / "bundle")
    shutil.copy(EXAMPLES / "sim-calibration.yaml", "calibration.yaml")
    DAMAGES[damage](tmp_path / file)
    before = files_of(tmp_path)
    settings = ["--set=inference.models=bundle", "--set=calibration=calibration.yaml"]
    done = invoke("run", f"--config={EXAMPLES}/simulated-cell.yaml", *settings)
    assert (done.exit_code, files_of(tmp_path)) == (2, before)
    assert file.partition("/")[0] in done.stderr

"""Qualifying on stored frames. One scripted qualification with loaded parts serves every test."""

import asyncio
import os
import shutil
import signal
import threading
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

import pytest

from cell import EXAMPLES
from cell.commissioning import requalifying
from cell.commissioning.calibration import revisions
from cell.commissioning.qualifying import open_ledger
from cell.control.state_machine import Command
from cell.daemon import storage
from cell.daemon.configuration import load_configuration
from cell.evaluation.priority import NICENESS
from cell.qualification import fingerprint
from cell.qualification.known_parts import read_known_parts
from cell.qualification.ledger import Ledger
from cell.records.database import local_time
from cell.records.purpose import Purpose
from cell.records.reader import Records
from cell.records.replay import StoredInspection
from models.data.images import read_rgb
from models.runtime.bundle import REFERENCE, write_manifest
from tests.cell.line.cells import command
from tests.cell.qualification.cells import (
    KNOWN,
    PICTURE,
    REFERENCES,
    Plant,
    audited,
    cell,
    serving,
    stored,
    told,
    train_on,
    until,
)
from tests.support.stored_parts import alter, make_bundle, make_judgement, run_part

REPLAY = "qualify known.csv --replay"
CANDIDATE = f"{REPLAY} --models candidate"
NEW_LIMITS = {"kind_confidence": 0.7}


@pytest.fixture(scope="module")
def loaded_once(tmp_path_factory):
    folder = tmp_path_factory.mktemp("loaded")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        plant = Plant(patch.setattr)
        plant.fit_real_camera()
        cell("qualify known.csv")
    return folder / "data"


@pytest.fixture
def loaded(scripted, loaded_once):
    """Qualified with a real camera."""
    shutil.copytree(loaded_once, "data")
    scripted.fit_real_camera()
    return scripted


@pytest.fixture
def scripted(plant, monkeypatch):
    """A replay meets the plant's scripted verdicts."""
    plant.candidate = train_on(make_bundle(Path("candidate"), b"better"), "other")
    plant.niceness = set()
    captures = StoredInspection.captures

    def noted_captures(run):
        plant.replayed = run.record.part_id
        return captures(run)

    class Inspector:
        def __init__(self, *_):
            plant.niceness.add(os.getpriority(os.PRIO_PROCESS, threading.get_native_id()))

        def add(self, capture):
            assert capture.frames

        def finish(self):
            judgement = make_judgement(plant.verdict_of(plant.replayed), score=plant.score)
            return replace(judgement, pictures={"top": PICTURE})

    monkeypatch.setattr(StoredInspection, "captures", noted_captures)
    monkeypatch.setattr(requalifying, "PartInspector", Inspector)
    return plant


def refused(line):
    """Before any frame is judged, so that it counts as no candidate."""
    before = len(audited("replay_begun"))
    message = cell(line, status=2).stderr
    assert len(audited("replay_begun")) == before
    return message


def confirm(text=KNOWN, unconfirmed=0):
    code = refused(REPLAY).split("write ")[1].split()[0]
    header, *rows = text.splitlines()
    rows[unconfirmed:] = [f"{row},{code.upper()}" for row in rows[unconfirmed:]]
    Path("known.csv").write_text("\n".join([f"{header},confirmed", *rows]))


def requalification(models="candidate"):
    configuration = load_configuration(Path("cell.yaml"), with_bundles=False)
    parts = read_known_parts(Path("known.csv"))
    recipe = configuration.recipe_named(None)
    return requalifying.Requalification(configuration, recipe, parts, Path(models))


def stop_after(runs):
    def progress(done, _):
        if done == runs:
            raise KeyboardInterrupt

    return progress


async def heard(action):
    async with asyncio.timeout(60):
        while not audited(action):  # noqa: ASYNC110
            await asyncio.sleep(0.02)


async def test_a_bundle_and_limits_are_qualified_and_put_to_use_while_the_cell_runs(loaded):
    own_niceness, loaded.score = os.nice(0), -3.0
    async with serving() as running:
        await command(running, "reset", "start")
        loaded.write_recipe(**NEW_LIMITS)
        confirm()
        assert "cell qualify --replay --models candidate" in refused("activate candidate")
        figures = told(CANDIDATE)
        await command(running, "start")
        cell("activate candidate")
        await heard("limits_in_use")
        assert (await command(running, "start")).last.verdict == "OK"
    before, meanwhile, after = ((each.bundle_sha256, each.recipe_sha256) for each in stored())
    assert before == meanwhile
    assert (after[0], after[1] != before[1]) == (loaded.candidate.sha256, True)
    assert (figures["runs"], len(stored("data/trials"))) == (list(range(1, 9)), 8)
    assert figures["ranges"]["good_score"] == [-3.5, -2.5]
    assert read_rgb(Path(figures["picture"])).any()
    assert (loaded.niceness, os.nice(0)) == ({min(19, own_niceness + NICENESS)}, own_niceness)
    assert "by replay, is number 2" in cell("qualification").stdout


async def test_a_running_cell_takes_limits_only_if_nothing_else_has_changed(loaded):
    async with serving() as running:
        await command(running, "reset")
        loaded.write_recipe(REFERENCES, **NEW_LIMITS)
        assert "cell qualify --replay" in refused("activate --limits")
        cell("activate --limits --unqualified")
        status = await until(running, lambda status: status.warnings)
        assert "reference parts changed too. Restart" in status.warnings[0]
        assert not status.barred
        loaded.write_recipe(**NEW_LIMITS)
        cell("activate --limits --unqualified")
        await until(running, lambda status: status.barred and not status.warnings)
        assert "Run `cell qualify --replay`" in running.sequencer.command(Command.START, "test")
        loaded.write_recipe()
        cell("activate --limits")
        await until(running, lambda status: not status.barred)


def test_new_judging_rules_are_qualified_by_replay(loaded, monkeypatch):
    monkeypatch.setattr(fingerprint, "RULES_VERSION", fingerprint.RULES_VERSION + 1)
    assert "judging rules" in told("qualification")["refusal"]
    cell(REPLAY)
    assert told("qualification")["refusal"] is None


def test_a_replay_does_not_let_an_unfinished_qualification_start_afresh(loaded):
    async def interrupt(_):
        if len(loaded.judged_by) == 2:
            os.kill(os.getpid(), signal.SIGINT)

    loaded.before_verdict = interrupt
    cell("qualify known.csv", status=1)
    cell(CANDIDATE)
    assert told("qualify known.csv")["runs"][:2] == [9, 10]


def test_every_candidate_is_counted_and_a_miss_stands(loaded):
    for name in ("abandoned", "failed", "stopped"):
        train_on(make_bundle(Path(name), name.encode()), "other")
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            requalification("abandoned").run("anna", stop_after(1))
    loaded.verdicts = {"SIM-bad-1": ["NOK", "OK"]}  # The retest rule would hide this one.
    assert told(f"{REPLAY} --models failed", status=1)["misses"]["count"] == 1
    loaded.verdicts = {"SIM-bad-2": ["OK"]}
    with pytest.raises(KeyboardInterrupt):
        requalification("stopped").run("anna", stop_after(4))
    loaded.write_recipe(qualification={"criteria": {"min_parts": 2, "runs": 2, "min_kappa": 0}})
    for name in ("failed", "stopped"):
        assert "no replay overturns" in refused(f"{REPLAY} --models {name}")
    loaded.write_recipe()
    assert told("qualification")["refusal"] is None
    figures = told(CANDIDATE)
    assert figures["replay"]["candidate"] == 5
    assert [figures["candidates"][key] for key in ("tried", "failed", "abandoned")] == [5, 2, 1]
    assert told("qualification")["candidates"] == figures["candidates"]


def test_older_frames_cannot_answer_a_miss_in_a_run_that_was_stopped(loaded):
    with open_ledger(load_configuration(Path("cell.yaml"), with_bundles=False).settings) as ledger:
        (first,) = ledger.history("plate").qualifications
        miss = {"passed": False, "problems": ["SIM-bad-9"], "figures": {"misses": {"count": 1}}}
        ledger.append(first.model_copy(update=miss), "anna", local_time())
    assert "older frames cannot answer that" in refused(CANDIDATE)


def test_of_two_replays_at_once_the_one_that_fails_decides(loaded):
    first, second = requalification(), requalification()
    loaded.verdicts = {"SIM-bad-2": ["OK"]}
    passed = [job.run("anna", lambda *_: None).entry.passed for job in (first, second)]
    assert passed == [False, True]
    assert "failed its qualification" in refused("activate candidate")


def test_only_new_limits_change_a_label_and_each_must_be_confirmed(loaded):
    swapped = KNOWN.replace("bad-2,dent", "bad-2,good").replace("good-2,good", "good-2,dent")
    Path("known.csv").write_text(swapped)
    assert "Labelled otherwise before (2): SIM-good-2, SIM-bad-2" in refused(CANDIDATE)
    loaded.write_recipe(**NEW_LIMITS)
    confirm(swapped, unconfirmed=1)
    assert "Not confirmed (1): SIM-good-1" in refused(REPLAY)
    confirm(swapped)
    Path("plate.yaml").rename("looser.yaml")
    loaded.write_recipe()
    loaded.verdicts = {"SIM-bad-2": ["OK"] * 2, "SIM-good-2": ["NOK"] * 2}
    figures = told(f"{REPLAY} --recipe-file looser.yaml")
    assert figures["replay"]["relabelled"] == ["SIM-good-2", "SIM-bad-2"]
    assert told("qualification")["qualification"]["replay"] is None
    loaded.write_recipe(kind_confidence=0.6)
    assert "Not confirmed (4)" in refused(REPLAY)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"lights": [{"name": "white", "kind": "white", "exposure_us": 99}]}, "its lights changed"),
        ({"placement": {"max_shift_mm": 9}}, "its views changed"),
        ({"qualification": {"criteria": {"min_parts": 2, "runs": 3}}}, "was run 2 times"),
        ({"qualification": {"criteria": {"min_parts": 3, "runs": 2}}}, "asks for 3 of each"),
        ({"name": "other"}, "has no finished qualification"),
    ],
)
def test_what_the_frames_cannot_show_needs_parts_loaded(loaded, changes, words):
    loaded.write_recipe(**changes)
    assert words in refused(REPLAY)


def test_a_restored_calibration_is_the_same_optics_and_a_new_one_is_not(scripted):
    path, option = Path("calibration.yaml"), "--set calibration=calibration.yaml"
    shutil.copy(EXAMPLES / "sim-calibration.yaml", path)

    def measure(error_px):
        calibration = revisions.open_to_revise(path)
        for step in ("cell", "lcd"):
            figures = {"error_px": error_px}
            calibration = revisions.with_measurement(calibration, step, figures, local_time())
        return revisions.save_revision(path, calibration)

    first = measure(0.2)
    cell(f"qualify known.csv {option}")
    measure(0.3)
    assert "its calibration changed" in refused(f"{REPLAY} {option}")
    revisions.restore(path, first)
    cell(f"{REPLAY} {option}")
    assert told(f"qualification {option}")["qualification"]["camera"] == "simulated"


def test_no_part_can_be_dropped_or_added(loaded):
    Path("known.csv").write_text(KNOWN.replace("SIM-bad-2", "SIM-bad-3").replace("good-", "GOOD-"))
    message = refused(CANDIDATE)
    assert "not listed (1): SIM-bad-2\n  Listed, but not loaded (1): SIM-bad-3" in message


def test_a_candidate_must_not_have_been_made_from_those_parts(loaded):
    def rewrite(**changes):
        write_manifest(Path("candidate"), loaded.candidate.manifest.model_copy(update=changes))

    train_on(loaded.candidate, "sim-BAD-2")
    assert "SIM-bad-2. Qualify it with others" in refused(f"{CANDIDATE} --unseen")
    rewrite(reference_parts=("SIM-good-1",))
    assert "SIM-good-1. Qualify it with others" in refused(f"{CANDIDATE} --unseen")
    rewrite(simulated_only=True)
    assert "only on simulated parts" in refused(CANDIDATE)
    rewrite(provenance=None)
    assert "say so with --unseen" in refused(CANDIDATE)
    assert told(f"{CANDIDATE} --unseen")["replay"]["vouched_unseen"]
    manifest = loaded.candidate.manifest
    learned = manifest.model_copy(update={"files": {REFERENCE: "from captures"}})
    assert [requalifying.names_what_taught_it(each) for each in (manifest, learned)] == [
        True,
        False,
    ]


def first_frame():
    return next(stored("data/trials")[2].frames_folder.glob("*.png"))


def swap_trials():
    shutil.rmtree("data/trials")
    with storage.open_store(settings(), Path("data/trials"), Purpose.QUALIFICATION) as store:
        setup = load_configuration(Path("cell.yaml")).keep(store, "plate")
        for part in read_known_parts(Path("known.csv")) * 2:
            run_part(store, setup, part_id=part.part_id)


def alter_trials(script):
    return lambda: alter(Path("data/trials"), script)


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda: first_frame().unlink(), "png is missing"),
        (lambda: first_frame().write_bytes(b"other"), "has changed since it was stored"),
        (lambda: shutil.rmtree("data/trials"), "are missing from"),
        (swap_trials, "holds other runs"),
        (alter_trials("UPDATE inspections SET part_id = 'x' WHERE id = 3"), "run 3 was altered"),
        (alter_trials("DELETE FROM outcomes WHERE inspection_id = 3"), "run 3 is missing"),
        (alter_trials("INSERT INTO frame_removals VALUES (3, 0, 'age', NULL)"), "were removed on"),
    ],
)
def test_lost_or_altered_frames_are_refused(loaded, damage, words):
    damage()
    message = refused(CANDIDATE)
    assert words in message
    assert "from a backup" in message


def settings(*overrides):
    return load_configuration(Path("cell.yaml"), overrides, with_bundles=False).settings


def swept(monkeypatch):
    """The runs whose frames a sweep removes a year on, by age and for room."""
    strict = settings("retention.ok.max_days=1", "storage.min_free_mb=1000000")
    with monkeypatch.context() as patch:
        patch.setattr(storage, "local_time", lambda: local_time() + timedelta(days=365))
        with storage.open_store(strict, Path("data/trials"), Purpose.REFERENCE_CHECK) as store:
            load_configuration(Path("cell.yaml")).keep(store, "plate")
            return sorted(store.retention.sweep())


def test_retention_spares_frames_until_production_has_moved_on_to_later_ones(loaded, monkeypatch):
    def produce():
        with storage.open_store(settings(), Path("data"), Purpose.PRODUCTION) as store:
            run_part(store, load_configuration(Path("cell.yaml")).keep(store, "plate"))

    def add_run(source):
        with storage.open_store(settings(), Path("data/trials"), Purpose.QUALIFICATION) as store:
            setup = load_configuration(Path("cell.yaml")).keep(store, "plate")
            store.begin(setup, part_id="P", provenance="real", devices={}, source=source)

    produce()
    add_run("reference check")
    add_run("qualification unfinished")
    assert swept(monkeypatch) == [9]
    loaded.write_recipe(placement={"max_shift_mm": 9})
    cell("qualify known.csv")
    assert swept(monkeypatch) == [10]
    produce()
    assert swept(monkeypatch) == list(range(1, 9))
    cell(CANDIDATE)


def test_a_qualification_that_recorded_no_labels_takes_only_those_that_give_its_figures(loaded):
    with Records.open(Path("data"), writable=True) as records:
        ledger = Ledger(records)
        (entry,) = ledger.history("plate").qualifications
        as_released = entry.model_copy(update={"parts": (), "frames_sha256": None})
        ledger.append(as_released, "anna", local_time())
    swapped = KNOWN.replace("bad-2,dent", "bad-2,good").replace("good-2,good", "good-2,dent")
    Path("swapped.csv").write_text(swapped)
    assert "do not give the figures" in refused("qualify swapped.csv --replay")
    cell(CANDIDATE)
    swap_trials()
    assert "holds other runs" in refused(CANDIDATE)

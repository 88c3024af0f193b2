"""Good and known parts on the running daemon, as a page asks for them."""

import asyncio
import re
from pathlib import Path

import pytest

from cell.commissioning.collection.good_parts import station_good_parts
from cell.control.state_machine import Command, State
from cell.daemon.configuration import load_configuration
from cell.qualification.known_parts import read_known_parts
from cell.records.backup import back_up
from cell.records.database import local_time
from cell.records.reader import Records
from cell.simulation.operator import loader_of
from cell.web.batch_orders import models_state, obey_batch
from cell.web.bundle_figures import overview_of
from cell.web.messages import EndBatch, GoodPartsWish, KnownPartsWish
from cell.web.tile import tile_of
from models.runtime.bundle import Bundle, write_manifest
from tests.cell.line.cells import command
from tests.cell.qualification.cells import audited, cell, serving, stored, told, train_on, until
from tests.support.bench import any_part
from tests.support.stored_parts import make_bundle


@pytest.fixture
def candidate(plant):
    plant.fit_real_camera()
    return make_bundle(Path("candidate"), b"better")


def ask_for_known_parts(running, bundle="candidate"):
    parts = read_known_parts(Path("known.csv"))
    wish = KnownPartsWish(recipe="plate", known_parts=parts, bundle=bundle, vouched_unseen=False)
    return obey_batch(wish, "ann", running)


async def begin_known_parts(running, bundle="candidate"):
    assert ask_for_known_parts(running, bundle) is None
    await until(running, lambda status: status.wanted_part)
    await command(running, "reset")


async def run_wanted(running, plant):
    plant.loaded = running.sequencer.status.current.wanted_part or "any"
    status = await command(running, "start")
    assert (status.result, status.last, status.outputs.green) == (None, None, False)
    return plant.loaded


async def exchange_part(running):
    running.device_set.simulation.lift_part()
    await until(running, lambda status: not status.leftover)


async def ending(running):
    status = await until(running, lambda status: status.batch is None)
    assert status.machine.state is State.STOPPED
    return running.batches.last.result


async def test_known_parts_qualify_a_candidate_and_none_is_production(plant, candidate):
    async with serving() as running:
        await command(running, "reset")
        assert "Stop the cell first" in ask_for_known_parts(running)
        await command(running, "stop")
        await begin_known_parts(running)
        for _ in range(3):
            await run_wanted(running, plant)
        assert "already ended" in obey_batch(EndBatch(batch=7), "ann", running)
        obey_batch(EndBatch(batch=1), "ann", running)
        assert "after 3 of 8 runs" in (await ending(running)).text

        await begin_known_parts(running)
        assert "End that run first" in ask_for_known_parts(running)
        cell("activate candidate --unqualified")
        for _ in range(5):
            assert models_state(running).in_use["plate"] == plant.bundle.sha256
            await run_wanted(running, plant)
        assert (await ending(running)).succeeded
        assert plant.judged_by == [candidate.sha256] * 8

        await until(running, lambda status: not status.barred)
        await exchange_part(running)
        plant.loaded = "production"
        assert (await command(running, "reset", "start")).outputs.green
    assert [len(stored(folder)) for folder in ("data", "data/trials")] == [1, 8]
    (entry,) = audited("qualification")
    assert (entry.actor, entry.details["camera"]) == ("ann", "real")
    assert told("qualification")["qualification"]["frames_sha256"]


@pytest.mark.parametrize("how", ["by hand", "by the simulated operator"])
async def test_a_part_that_was_loaded_for_a_run_is_not_started_as_production(plant, how):
    async with serving() as running:
        await begin_known_parts(running, "bundle")
        obey_batch(EndBatch(batch=1), "ann", running)
        await ending(running)
        status = await command(running, "reset")
        refusal = running.sequencer.command(Command.START, "test")
        assert refusal == status.instruction == "Take out the good or known part first"
        assert tile_of(running.sequencer.status.current, None, False).text == refusal
        if how == "by hand":
            running.device_set.simulation.remove_part()
            await until(running, lambda status: not status.leftover)
            running.device_set.simulation.load_part(any_part())
        else:
            loader_of(running).serve(status)
            await until(running, lambda status: not status.leftover)
        assert (await command(running, "start")).last.verdict == "OK"


@pytest.mark.parametrize("how", ["a person", "the daemon"])
async def test_a_miss_fails_it_whoever_ends_the_run(plant, candidate, how):
    plant.verdicts = {"SIM-bad-1": ["OK"], "SIM-bad-2": ["OK"]}
    async with serving() as running:
        await begin_known_parts(running)
        while "bad" not in await run_wanted(running, plant):
            pass
        if how == "a person":
            obey_batch(EndBatch(batch=1), "ann", running)
            assert "Defective parts that passed" in (await ending(running)).text
    assert [entry.details["passed"] for entry in audited("qualification")] == [False]
    assert "failed its qualification" in cell("activate candidate", 2).stderr
    cell("activate candidate --unqualified")
    configuration = load_configuration(Path("cell.yaml"), with_bundles=False)
    with Records.open(Path("data")) as records:
        shown = overview_of(configuration, configuration.recipes["plate"], records, None)
    figures = shown.bundles[0].figures["Qualification"]
    assert re.fullmatch(r"SIM-bad-\d \(\w+\): OK", figures["Parts judged otherwise than labelled"])


async def test_a_refused_run_gives_production_its_own_models_back(plant):
    train_on(make_bundle(Path("taught"), b"taught"), "SIM-good-1")
    unloadable = make_bundle(Path("unloadable"), b"unloadable")
    plant.load_failures[unloadable.sha256] = OSError("scripted")
    async with serving() as running:
        assert ask_for_known_parts(running, "taught") is None
        assert running.sequencer.part_refusal() == "Preparing to take known parts"
        assert "trained or validated on these parts" in (await ending(running)).text
        assert ask_for_known_parts(running, "unloadable") is None
        assert "scripted" in (await ending(running)).text
        assert (await command(running, "reset", "start")).last.verdict == "OK"
    assert plant.judged_by == [plant.bundle.sha256]


async def test_a_real_camera_refuses_a_simulated_candidate(candidate):
    write_manifest(candidate.folder, candidate.manifest.model_copy(update={"simulated_only": True}))
    assert Bundle.open(candidate.folder).manifest.simulated_only
    async with serving() as running:
        assert ask_for_known_parts(running) is None
        assert "only on simulated" in (await ending(running)).text


async def test_a_cell_without_a_bundle_takes_good_parts_and_nothing_else(plant):
    plant.write_recipe(models="absent")
    assert "not a model bundle" in cell("run", 2).stderr
    async with serving("inference.require_models=false") as running:
        await command(running, "reset")
        assert "has no bundle" in running.sequencer.command(Command.START, "test")
        await command(running, "stop")
        assert obey_batch(GoodPartsWish(recipe="plate", good_parts=2), "ann", running) is None
        await until(running, lambda status: not status.barred)
        assert "the next good part" in (await command(running, "reset")).instruction
        for _ in range(2):
            await run_wanted(running, plant)
        assert (await ending(running)).text == "2 of 2 good parts were stored"
        await asyncio.to_thread(back_up, Path("data"), Path("backup"), local_time())
    assert stored() == []
    assert [each.verdict for each in stored("backup/good-parts")] == ["REVIEW"] * 2

    def kept(**changes):
        plant.write_recipe(**changes)
        configuration = load_configuration(Path("cell.yaml"), with_bundles=False)
        return len(station_good_parts(configuration, configuration.recipes["plate"]))

    brighter = [{"name": "white", "kind": "white", "exposure_us": 999}]
    assert (kept(kind_confidence=0.7), kept(lights=brighter)) == (2, 0)


async def test_a_plc_in_control_is_given_no_known_parts(plant, candidate, monkeypatch):
    async with serving() as running:
        monkeypatch.setattr(type(running.settings), "plc_in_control", True)
        assert "PLC holds control" in ask_for_known_parts(running)


async def test_a_first_bundle_is_qualified_and_used_with_the_limits_in_the_file(plant, candidate):
    plant.write_recipe(models="absent")
    async with serving("inference.require_models=false") as running:
        plant.write_recipe(models="absent", kind_confidence=0.7)
        await begin_known_parts(running)
        for _ in range(8):
            await run_wanted(running, plant)
        assert (await ending(running)).succeeded
        cell("activate candidate")
        await until(running, lambda status: not status.barred)
        assert running.switcher.running("plate").kind_confidence == 0.7


async def test_even_an_unqualified_first_bundle_brings_the_limits_in_the_file(plant):
    plant.write_recipe(models="absent")
    async with serving("inference.require_models=false") as running:
        plant.write_recipe(models="absent", kind_confidence=0.7)
        cell("activate bundle --unqualified")
        await until(running, lambda status: not status.barred)
        assert running.switcher.running("plate").kind_confidence == 0.7


@pytest.mark.parametrize(
    ("changes", "complaint"),
    [
        ({"lights": [{"name": "white", "kind": "white", "exposure_us": 999}]}, "other lights"),
        ({"name": "other"}, "holds another recipe"),
        ({"sides": []}, "sides"),
    ],
)
async def test_no_parts_are_asked_for_that_the_file_could_not_use(plant, changes, complaint):
    async with serving() as running:
        plant.write_recipe(**changes)
        assert obey_batch(GoodPartsWish(recipe="plate", good_parts=2), "ann", running) is None
        assert complaint in (await ending(running)).text

"""Many parts through one daemon: its memory, handles and time for each part must not grow."""

import asyncio
import gc
import itertools
import os
import re
import sys
import time
from collections import defaultdict
from dataclasses import replace
from datetime import timedelta
from pathlib import Path
from statistics import median

import pytest

from cell.benchmarks.workload import PrerenderedCamera, Workload
from cell.cli.demo import demo_models
from cell.control.state_machine import Command
from cell.daemon.daemon import open_daemon
from cell.daemon.device_factory import DeviceSet
from drivers.sim.cell import SimulatedCell
from tests.reliability.counts import in_batches
from tests.reliability.kill_trial import children_of
from tests.reliability.plant import plant_running
from tests.support.emulated_rig import short_recipe
from tests.support.stored_parts import backlog
from tests.virtual_time import run_virtually

WINDOWS = 10
ALLOWED_GROWTH = {"blocks": 300, "handles": 0, "tasks": 0, "memory_mb": 8, "part_sql_steps": 100}


def usage():
    """Of this process and its children; `blocks` are Python's allocations in this one."""
    gc.collect()
    found = {"blocks": sys.getallocatedblocks(), "tasks": len(asyncio.all_tasks())}
    found |= {"handles": 0, "memory_mb": 0, "cpu_s": time.process_time()}
    for pid in (os.getpid(), *children_of(os.getpid())):
        process = Path("/proc", str(pid))
        resident = re.search(r"VmRSS:\s*(\d+)", (process / "status").read_text())
        found["memory_mb"] += int(resident[1]) / 1000 if resident else 0
        found["handles"] += len([*(process / "fd").iterdir()])
        if pid != os.getpid():
            ticks = (process / "stat").read_text().rpartition(")")[2].split()[11:13]
            found["cpu_s"] += sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK")
    return found


def count_sql_steps(*databases):
    """Unlike CPU time this is exact, so a query that scans shows among a few parts."""
    steps = itertools.count(step=10)
    for database in databases:
        with database.reading() as sql:
            sql.set_progress_handler(lambda: next(steps) < 0, 10)
    return steps


async def soak(parts, inspect, sql_steps, tidy):
    """Each measure, early and late. The first two windows warm the caches."""
    series = defaultdict(list)
    for window in range(WINDOWS):
        began_s, first_step = usage()["cpu_s"], next(sql_steps)
        for number in range(window * parts // WINDOWS, (window + 1) * parts // WINDOWS):
            await inspect(number)
        tidy()
        found = usage()
        found["part_cpu_ms"] = 1000 * (found.pop("cpu_s") - began_s) * WINDOWS / parts
        found["part_sql_steps"] = (next(sql_steps) - first_step) * WINDOWS / parts
        for name, value in found.items():
            series[name].append(value)
    return {
        f"{name} {when}": round(median(values[span]), 1)
        for name, values in series.items()
        for when, span in {"early": slice(2, 5), "late": slice(-3, None)}.items()
    }


def growing(figures, allowed):
    return [
        name
        for name in allowed
        if figures[f"{name} late"] > figures[f"{name} early"] + allowed[name]
    ]


async def soak_virtually(folder, parts, leak=lambda plant: None):
    async def inspect(number):
        leak(plant)
        match number % 20:
            case 3:
                asyncio.get_running_loop().call_later(1.3, plant.tap, "stop")
            case 7:
                plant.models.die()
            case 11 | 14:
                plant.mes.trouble = "down" if number % 20 == 11 else None
            case 19:
                plant.clock_error += timedelta(days=10)
                await plant.sweep()
        before = plant.status.last
        while plant.status.last is before:
            await plant.tend(lambda: plant.new_piece("NOK" if number % 5 == 0 else None))

    def forget_what_the_test_noted():
        for notes in (plant.log, plant.cell.log, plant.mes.accepted):
            notes.clear()
        plant.forget()

    async with plant_running(sides=1, folder=folder) as plant:
        sql_steps = count_sql_steps(plant.daemon.store.records.database, plant.stored.database)
        figures = await soak(parts, inspect, sql_steps, forget_what_the_test_noted)
        await plant.deliver()
        assert (sum(plant.status.totals.values()), backlog(plant.daemon.store.outbox)) == (
            parts,
            {},
        )
        return figures | plant.status.totals


@pytest.mark.acceptance
def test_ten_thousand_parts_in_virtual_time(tmp_path):
    figures = in_batches("soak", [10_000], lambda n: run_virtually(soak_virtually(tmp_path, n)))
    assert (
        growing(figures, ALLOWED_GROWTH | {"part_cpu_ms": figures["part_cpu_ms early"] / 4}) == []
    )
    assert min(figures["OK"], figures["NOK"], figures["ERROR"]) >= 400


@pytest.mark.acceptance
def test_a_planted_leak_shows(tmp_path):
    kept = []

    def leak(plant):
        kept.append((os.dup(1), b"x" * 200_000, [[] for _ in range(10)]))
        tasks.append(asyncio.ensure_future(asyncio.sleep(10**6)))
        sum(range(20_000 * len(kept)))
        with plant.daemon.store.records.database.reading() as sql:
            sql.execute("SELECT sum(cycle_s) FROM outcomes")

    async def leaking():
        try:
            return await soak_virtually(tmp_path, 200, leak)
        finally:
            for (descriptor, *_), task in zip(kept, tasks, strict=True):
                os.close(descriptor)
                task.cancel()
            await asyncio.wait(tasks)

    tasks = []
    figures = run_virtually(leaking())
    allowed = ALLOWED_GROWTH | {"part_cpu_ms": figures["part_cpu_ms early"] / 4}
    assert growing(figures, allowed) == list(allowed)


def test_two_hundred_parts_leave_nothing_behind_and_scan_no_table():
    figures = run_virtually(soak_virtually(None, 200))
    assert growing(figures, {"handles": 0, "tasks": 1, "part_sql_steps": 100}) == []


async def soak_with_models(workload, rendered, parts):
    configuration = workload.configuration()
    cell, verdicts = SimulatedCell(0, "painted_panel", 0, render=False), defaultdict(set)
    device_set = DeviceSet(configuration.settings, configuration.calibration, cell)
    camera = PrerenderedCamera(cell, *configuration.recipes.values(), rendered)
    device_set.devices = replace(device_set.devices, camera=camera)

    waits_s = []

    async def obey(command):
        await feed.wait_for(lambda status: status.at_rest)
        assert daemon.sequencer.command(command, "test") is None
        return await feed.wait_for(lambda status: status.at_rest)

    async def inspect(number):
        cell.load_part(rendered[number % len(rendered)].part)
        await asyncio.sleep(0.1)
        outcome = (await obey(Command.START)).last.outcome
        assert outcome.verdict != "ERROR", outcome.reason
        waits_s.append(time.monotonic() - camera.last_frame_s)
        verdicts[cell.part.seed].add(outcome.verdict)

    with open_daemon(configuration, device_set=device_set) as daemon:
        serving, feed = asyncio.create_task(daemon.serve()), daemon.sequencer.status
        try:
            await obey(Command.RESET)
            sql_steps = count_sql_steps(daemon.store.records.database)
            figures = await soak(parts, inspect, sql_steps, cell.log.clear)
        finally:
            daemon.sequencer.shut_down("the test")
            await serving
    assert all(len(each) == 1 for each in verdicts.values()), verdicts
    # Reported, but not judged, since it is wall time.
    figures["last frame to rest_s early"] = round(median(waits_s[parts // 5 : parts // 2]), 2)
    figures["last frame to rest_s late"] = round(median(waits_s[-3 * parts // 10 :]), 2)
    return figures | feed.current.totals


@pytest.mark.acceptance
def test_three_hundred_parts_with_the_trained_models(tmp_path):
    """Two views of each part, from six that were rendered beforehand."""

    def run(parts):
        settings = [f"recipes=[{short_recipe(tmp_path)}]", f"inference.models={demo_models(None)}"]
        settings += [f"storage.data_dir={tmp_path / 'data'}", "inference.threads=1"]
        workload = Workload([*settings, "arm.settle_s=0", "turntable.settle_s=0"], tmp_path, 2)
        return asyncio.run(soak_with_models(workload, workload.parts(6), parts))

    figures = in_batches("soak-with-models", [300], run)
    allowed = {"memory_mb": figures["memory_mb early"] / 50, "blocks": 1000}
    allowed |= {"part_cpu_ms": figures["part_cpu_ms early"] / 4}
    assert growing(figures, ALLOWED_GROWTH | allowed) == []
    assert figures["OK"] >= 150, "the good parts should pass"

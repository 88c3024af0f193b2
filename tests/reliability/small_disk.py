"""Run as a program in a mount namespace of its own: the daemon on a real disk of 8 MB."""

import json
import shutil
import subprocess
import sys
from collections import Counter
from contextlib import suppress
from pathlib import Path

import pytest

from cell.records.errors import StorageError
from cell.records.reader import Records, Search
from tests.cell.records.test_durability import files_of
from tests.reliability.plant import plant_running
from tests.virtual_time import run_virtually


def fill(disk):
    with suppress(OSError), (disk / "ballast").open("ab", buffering=0) as ballast:
        while True:
            ballast.write(bytes(2**20))


async def fill_during_cycle(disk, calls_before):
    """The check for room before each part is deceived, as by another program's download."""
    async with plant_running(folder=disk / str(calls_before)) as plant:
        earlier = await plant.pass_a_part()
        kept, due = files_of(earlier.path), plant.calls.count + calls_before
        plant.calls.on_call = lambda number, _: fill(disk) if number == due else None
        while not (plant.status.machine.fault or plant.calls.count > due + 1000):
            await plant.tend()
        assert "Free some space" in plant.status.instruction, plant.status.instruction
        passed = [record.id for record in plant.records if record.verdict == "OK"]
        for _ in range(3):
            await plant.tend()
        assert passed == [record.id for record in plant.records if record.verdict == "OK"]
        assert "green" not in plant.lit
        (disk / "ballast").unlink()
        await plant.pass_a_part()
        await plant.settle_accounts()
        assert files_of(earlier.path) == kept


async def start_on_a_spoilt_disk(disk, spoil, remedy):
    async with plant_running(folder=disk / spoil.__name__) as plant:
        earlier, data_dir = await plant.pass_a_part(), plant.stored.data_dir
        await plant.end_daemon()
        plant.stored.database.close()
        kept = files_of(earlier.path)
        spoil(disk)
        with pytest.raises(StorageError, match=remedy):
            plant.start_daemon()
    if spoil is fill:
        (disk / "ballast").unlink()
    with Records.open(data_dir) as records:
        assert (list(records.search(Search())), files_of(earlier.path)) == ([earlier], kept)


def make_read_only(disk):
    subprocess.run(["mount", "-o", "remount,ro", disk], check=True)


def main(disk, step):
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=8m", "small", disk], check=True)
    counts = Counter()
    for calls_before in range(1, 380, step):
        run_virtually(fill_during_cycle(disk, calls_before))
        shutil.rmtree(disk / str(calls_before))
        counts["filled during a cycle"] += 1
    run_virtually(start_on_a_spoilt_disk(disk, fill, "Free some space|Check the disk"))
    run_virtually(start_on_a_spoilt_disk(disk, make_read_only, "Read-only.*Check the disk"))
    print(json.dumps(counts))


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))

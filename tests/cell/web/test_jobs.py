"""Jobs in their real processes."""

import asyncio
import os
import re
import shutil

import pytest

from cell.daemon.configuration import RequestError
from cell.web.jobs import runner
from cell.web.jobs.runner import Jobs
from tests.cell.web import chores
from tests.support.waiting import PATIENCE_S


@pytest.fixture
def trail():
    return []


@pytest.fixture
def jobs(tmp_path, trail):
    return Jobs(tmp_path, lambda actor, action, **_: trail.append((actor, action)))


async def start(jobs, work, **options):
    options = {"writes_records": True} | options  # Or a busy PC would starve it.
    return await jobs.start(work, kind="chore", title="A chore", actor="ann", **options)


async def begun(jobs, work):
    job = await start(jobs, work)
    async with asyncio.timeout(PATIENCE_S):
        while jobs.get(job.id).text != "Waiting":  # noqa: ASYNC110
            await asyncio.sleep(0.05)
    return jobs.get(job.id)


async def test_a_job_shows_progress_bars_its_lane_and_is_cancelled(jobs, trail, tmp_path):
    job = await begun(jobs, chores.wait)
    assert (job.state, job.share) == ("running", 0.5)
    with pytest.raises(RequestError, match="ann has started another job: A chore"):
        await start(jobs, chores.wait)

    # What a station finds that starts after this one was killed.
    shutil.copytree(tmp_path / "jobs", tmp_path / "later/jobs")
    cut_short = Jobs(tmp_path / "later", lambda *_, **__: None).get(job.id)
    assert (cut_short.state, "ended while it ran" in cut_short.problem) == ("failed", True)
    assert not list(tmp_path.glob("later/jobs/1/scratch"))

    await jobs.cancel(job.id, "bob")
    assert (await jobs.ended(job.id)).state == "cancelled"
    left = {file.name for file in jobs.folder_of(job.id).iterdir()}
    assert ("tidied" in left, "scratch" in left) == (True, False)
    assert trail == [("ann", "job_started"), ("bob", "job_cancelled"), ("ann", "job_ended")]
    assert Jobs(tmp_path, print).latest() == jobs.latest()


@pytest.mark.acceptance
async def test_a_refused_a_crashed_and_a_killed_job_each_say_so(jobs, monkeypatch):
    monkeypatch.setattr(runner, "KEPT_OF_A_KIND", 2)
    for work, problem in [
        (chores.refuse, "Allow more minutes"),
        (chores.crash, "internal error.*a bug"),
        (chores.die, "was killed"),
    ]:
        job = await jobs.ended((await start(jobs, work)).id)
        assert job.state == "failed"
        assert re.search(problem, job.problem)
    assert ([job.id for job in jobs.latest()], jobs.folder_of(1).exists()) == ([3, 2], False)


@pytest.mark.acceptance
async def test_a_job_that_ignores_being_cancelled_is_killed(jobs, monkeypatch):
    monkeypatch.setattr(runner, "CANCEL_GRACE_S", 0.2)
    job = await begun(jobs, chores.ignore_cancelling)
    await jobs.cancel(job.id, "bob")
    assert (await jobs.ended(job.id)).state == "cancelled"
    assert not (jobs.folder_of(job.id) / "tidied").exists()


@pytest.mark.acceptance
async def test_a_job_takes_only_idle_time_and_downloads_nothing(jobs):
    job = await start(jobs, chores.describe_process, writes_records=False)
    found = (await jobs.ended(job.id)).result
    assert found.pop("pid") != os.getpid()
    assert found == {"idle": True, "session": "19", "offline": "1"}

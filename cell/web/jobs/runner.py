"""The station's side of jobs: it starts them, cancels them, and remembers how each one ended."""

import asyncio
import json
import os
import shutil
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any, Literal

import structlog
from pydantic import BaseModel, Field, ValidationError

from cell.control.policy import Audit
from cell.daemon.configuration import RequestError
from cell.records import durable
from cell.records.database import local_time, storable
from cell.records.errors import StorageError, storage_errors
from cell.records.layout import JOBS
from cell.web.jobs.process import (
    CANCEL_SIGNAL,
    PROGRESS_FILE,
    SCRATCH,
    JobCancelled,
    JobFailed,
    JobProcess,
    Progress,
    Result,
)
from drivers.device import DeviceError
from drivers.process.child import ChildProcess

log = structlog.get_logger()

KEPT_OF_A_KIND = 10
CANCEL_GRACE_S = 30
"""Enough to finish judging one part. Then the process is killed."""
_JOB_FILE = "job.json"
_START_TIMEOUT_S, _TIMEOUT_S = 600, 7 * 24 * 3600
_INTERRUPTED = "The station or the daemon ended while it ran. Start it again"
_KILLED = "Its process was killed, perhaps for lack of memory. Start it again"


class Job(BaseModel):
    id: int
    kind: str
    title: str
    recipe: str | None
    actor: str
    started_at: datetime
    cancellable: bool
    state: Literal["running", "cancelling", "done", "failed", "cancelled"] = "running"
    share: float | None = Field(default=None, description="From 0 to 1, if it is known.")
    text: str = Field(default="Starting", description="What it is doing.")
    ended_at: datetime | None = None
    problem: str | None = Field(default=None, description="Why it failed.")
    result: dict[str, Any] | None = None


@dataclass
class _Running:
    job: Job
    lane: str
    cancelled: asyncio.Event = field(default_factory=asyncio.Event)
    task: asyncio.Task[None] | None = None


class Jobs:
    """A job belongs to the station, not to a page. Its process never outlives the station's."""

    def __init__(self, data_dir: Path, audit: Audit) -> None:
        self._folder, self._audit = data_dir / JOBS, audit
        self._running: dict[int, _Running] = {}
        self._jobs: dict[int, Job] = {}
        numbers = sorted(int(f.name) for f in self._folder.glob("*") if f.name.isdecimal())
        self._last_id = max(numbers, default=0)
        for number in numbers:
            self._recover(number)

    def folder_of(self, job_id: int) -> Path:
        return self._folder / str(job_id)

    def get(self, job_id: int) -> Job | None:
        job = self._jobs.get(job_id)
        if job and job.ended_at is None:
            with suppress(OSError, ValueError):
                share, text = json.loads((self.folder_of(job_id) / PROGRESS_FILE).read_bytes())
                return job.model_copy(update={"share": share, "text": storable(text)})
        return job

    def latest(self, recipe: str | None = None, kind: str | None = None) -> list[Job]:
        """Newest first."""
        jobs = filter(None, map(self.get, sorted(self._jobs, reverse=True)))
        return [job for job in jobs if recipe in (None, job.recipe) and kind in (None, job.kind)]

    def require_free(self, lane: str) -> None:
        for other in list(self._running.values()):
            if other.lane == lane:
                raise RequestError(
                    f"{other.job.actor} has started another job: {other.job.title}."
                    " Wait until it has ended"
                )

    async def start(
        self,
        work: Callable[[Progress], Result],
        *,
        kind: str,
        title: str,
        actor: str,
        recipe: str | None = None,
        lane: str | None = None,
        writes_records: bool = False,
        cancellable: bool = True,
        given: Path | None = None,
    ) -> Job:
        """`work` is pickled. Raises RequestError if a job runs in its lane, by default its kind.

        A job gets only the time that the cell leaves, unless it `writes_records`: a starved holder
        of their lock would fault the cell. It must then do its heavy work `at_low_priority`.
        A `given` file is moved to its `Progress.given`, and so removed however the job ends.
        """
        self.require_free(lane or kind)
        self._last_id += 1
        job = Job(
            id=self._last_id,
            kind=kind,
            title=title,
            recipe=recipe,
            actor=actor,
            started_at=local_time(),
            cancellable=cancellable,
        )
        running = self._running[job.id] = _Running(job, lane or kind)
        try:
            await asyncio.to_thread(self._begin, job, given)
        except BaseException:
            del self._running[job.id]
            raise
        self._jobs[job.id] = job
        running.task = asyncio.create_task(self._run(running, work, writes_records))
        return job

    async def cancel(self, job_id: int, actor: str) -> None:
        """Harmless if it has ended. Raises RequestError."""
        running = self._running.get(job_id)
        if running is None or running.cancelled.is_set():
            return
        if not running.job.cancellable:
            raise RequestError("This job cannot be cancelled. It takes only a moment")
        running.job.state = "cancelling"
        running.cancelled.set()
        await asyncio.to_thread(self._audit, actor, "job_cancelled", job=job_id)

    async def forget(self, job_id: int) -> None:
        """With its files, if it has ended."""
        if job_id in self._jobs and job_id not in self._running:
            del self._jobs[job_id]
            await asyncio.to_thread(shutil.rmtree, self.folder_of(job_id), ignore_errors=True)

    async def ended(self, job_id: int) -> Job:
        if (running := self._running.get(job_id)) and running.task:
            await asyncio.wait([running.task])
        return self._jobs[job_id]

    async def _run(
        self, running: _Running, work: Callable[[Progress], Result], writes_records: bool
    ) -> None:
        job = running.job
        child = ChildProcess("job", JobProcess, self.folder_of(job.id), writes_records)
        ending: dict[str, object]
        try:
            result = await _result_of(child, work, running.cancelled)
            ending = {"state": "done", "share": 1.0, "result": json.loads(json.dumps(result))}
        except JobCancelled:
            ending = {"state": "cancelled"}
        except JobFailed as error:
            ending = {"state": "failed", "problem": storable(str(error))}
        except DeviceError as error:
            log.error("job_killed", job=job.id, problem=error.problem)
            ending = {"state": "failed", "problem": _KILLED}
        except Exception as error:
            log.exception("job_crashed", job=job.id)
            problem = f"An internal error, which the log has in full: {error!r}"
            ending = {"state": "failed", "problem": storable(problem)}
        finally:
            await child.kill()
        job = job.model_copy(update=ending | {"ended_at": local_time(), "text": ""})
        await asyncio.to_thread(self._conclude, job)
        self._jobs[job.id] = job
        del self._running[job.id]
        for old in self.latest(kind=job.kind)[KEPT_OF_A_KIND:]:
            await self.forget(old.id)

    def _begin(self, job: Job, given: Path | None) -> None:
        with storage_errors(f"start a job in {self._folder}"):
            durable.make_folder(self.folder_of(job.id) / SCRATCH)
            if given:
                given.rename(Progress(self.folder_of(job.id)).given)
        self._save(job)
        details = {"job": job.id, "kind": job.kind, "title": job.title, "recipe": job.recipe}
        self._audit(job.actor, "job_started", **details)

    def _conclude(self, job: Job) -> None:
        shutil.rmtree(self.folder_of(job.id) / SCRATCH, ignore_errors=True)
        try:
            self._save(job)
        except StorageError as error:
            log.error("job_not_saved", job=job.id, problem=error.problem)
        outcome = job.problem or (job.result or {}).get("summary")
        self._audit(job.actor, "job_ended", job=job.id, state=job.state, outcome=outcome)

    def _save(self, job: Job) -> None:
        with storage_errors(f"note job {job.id} in {self._folder}"):
            durable.replace(self.folder_of(job.id) / _JOB_FILE, job.model_dump_json().encode())

    def _recover(self, job_id: int) -> None:
        try:
            job = Job.model_validate_json((self.folder_of(job_id) / _JOB_FILE).read_bytes())
        except (OSError, ValidationError):
            shutil.rmtree(self.folder_of(job_id), ignore_errors=True)
            return
        if job.ended_at is None:
            ending = {"state": "failed", "problem": _INTERRUPTED, "ended_at": local_time()}
            self._conclude(job := job.model_copy(update=ending | {"text": ""}))
        self._jobs[job_id] = job


async def _result_of(
    child: ChildProcess, work: Callable[[Progress], Result], cancelled: asyncio.Event
) -> object:
    """A job that finishes in spite of being cancelled is done, since what it did stands."""
    await child.start(_START_TIMEOUT_S)
    if cancelled.is_set():
        raise JobCancelled
    call = asyncio.create_task(child.call("run", work, timeout_s=_TIMEOUT_S))
    cancelling = asyncio.create_task(cancelled.wait())
    try:
        await asyncio.wait([call, cancelling], return_when="FIRST_COMPLETED")
        if not call.done() and child.running and child.pid:
            with suppress(ProcessLookupError):
                os.kill(child.pid, CANCEL_SIGNAL)
        return await asyncio.wait_for(call, CANCEL_GRACE_S)
    except (TimeoutError, DeviceError):
        if cancelled.is_set():
            raise JobCancelled from None
        raise
    finally:
        call.cancel()
        cancelling.cancel()

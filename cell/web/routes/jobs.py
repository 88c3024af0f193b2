"""Following and cancelling the jobs that other routes start."""

from fastapi import APIRouter, Depends, HTTPException
from fastapi.responses import FileResponse

from cell.web.jobs.runner import Job
from cell.web.routes.parameters import AsQuality, Id, TheStation, holds_quality

router = APIRouter(prefix="/api/jobs", tags=["Jobs"], dependencies=[Depends(holds_quality)])


@router.get("")
async def latest_jobs(
    station: TheStation, recipe: str | None = None, kind: str | None = None
) -> list[Job]:
    """The latest ten of each kind, newest first. Needs the quality role."""
    return station.jobs.latest(recipe, kind)


@router.get("/{job}")
async def one_job(job: Id, station: TheStation) -> Job:
    """Its progress, or how it ended. Needs the quality role."""
    if found := station.jobs.get(job):
        return found
    raise HTTPException(404, f"Job {job} is no longer listed")


@router.post("/{job}/cancel")
async def cancel_job(job: Id, station: TheStation, account: AsQuality) -> Job:
    """Cancel a job. Needs the quality role."""
    await one_job(job, station)
    await station.jobs.cancel(job, account.name)
    return await one_job(job, station)


@router.get("/{job}/files/{name}", response_class=FileResponse)
async def job_file(job: Id, name: str, station: TheStation) -> FileResponse:
    """One of the `files` that its result names. Needs the quality role."""
    result = (await one_job(job, station)).result or {}
    file = station.jobs.folder_of(job) / name
    if name not in result.get("files", ()) or not file.is_file():
        raise HTTPException(404, f"Job {job} has no such file")
    return FileResponse(file, filename=name, content_disposition_type="inline")

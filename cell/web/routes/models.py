"""The Models page: from good parts or reviews to a qualified, active bundle, and back."""

import asyncio
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

from fastapi import APIRouter, Body, Depends, HTTPException, Query, Request, Response
from fastapi.responses import FileResponse, HTMLResponse
from pydantic import BaseModel, Field

from cell.commissioning.bundle_library import BundleLibrary
from cell.commissioning.collection.good_parts import DEFAULT_MINUTES
from cell.commissioning.limits.changing import Production
from cell.commissioning.qualifying import LoadedQualification
from cell.commissioning.training_export import require_room
from cell.configuration.recipe import Recipe
from cell.daemon.configuration import Configuration, RequestError
from cell.inspection.reference.learning import FEWEST_PARTS, MOST_PARTS
from cell.qualification.known_parts import (
    MAX_PARTS,
    read_known_parts,
)
from cell.records.database import has_database, local_time
from cell.records.purpose import GOOD_PARTS
from cell.records.reader import Records
from cell.web.bundle_figures import KnownPartRow, ModelsOverview, known_parts_of, overview_of
from cell.web.jobs import qualifying
from cell.web.jobs.limits import preview
from cell.web.jobs.process import Deferred
from cell.web.jobs.runner import Job
from cell.web.messages import (
    BatchWish,
    EndBatch,
    GoodPartsWish,
    KnownPartsWish,
    Strict,
)
from cell.web.rendering import render
from cell.web.routes.parameters import (
    AsQuality,
    Id,
    TheRecords,
    TheStation,
    holds_quality,
    refusals_for_a_page,
)
from cell.web.station import Station
from models.data.images import DataError
from models.runtime.archive import MAX_BUNDLE_BYTES
from models.training.options import can_train

_API = "/api/models/{recipe}"
_MAKING = "making"
"""The lane of the jobs that take every idle core."""
_MOST_MINUTES = 1440
_SHADOWED_PARTS = 20
_REPORT_POLICY = (
    "default-src 'none'; img-src data:; style-src 'unsafe-inline'; frame-ancestors 'self'; sandbox"
)
_bundle_job = partial(Deferred, "cell.web.jobs.bundles")

Sha256 = Annotated[str, Field(pattern="^[0-9a-f]{64}$")]


router = APIRouter(
    tags=["Models"], dependencies=[Depends(holds_quality), Depends(refusals_for_a_page)]
)


class _Subject:
    """One of the cell's recipes, as its file has it now."""

    def __init__(self, recipe: str, station: TheStation) -> None:
        if recipe not in station.config.cell.recipes:
            raise HTTPException(404, f"No recipe is named {recipe}")
        self.configuration: Configuration = station.config.cell.with_stored_recipe(recipe)
        self.recipe: Recipe = self.configuration.recipes[recipe]
        self.library = BundleLibrary(self.configuration, self.recipe)


Subject = Annotated[_Subject, Depends()]


class GoodPartsRequest(Strict):
    count: int = Field(ge=1, le=MOST_PARTS)


class LearnRequest(Strict):
    parts: list[str] = Field(
        min_length=FEWEST_PARTS,
        max_length=MOST_PARTS,
        description="IDs of kept good parts. The last are held out.",
    )
    minutes: float = Field(default=DEFAULT_MINUTES, ge=0, le=_MOST_MINUTES)
    start: Sha256 | None = Field(default=None, description="Networks, if not the active ones.")
    with_reviews: bool = Field(default=False, description="Also train on the flaws drawn there.")


class TrainRequest(Strict):
    minutes: float = Field(default=DEFAULT_MINUTES, gt=0, le=_MOST_MINUTES)


class UploadRequest(Strict):
    size_bytes: int = Field(ge=0)


class Upload(BaseModel):
    token: str


class QualifyRequest(Strict):
    bundle: Sha256
    parts: list[KnownPartRow] = Field(max_length=MAX_PARTS)
    unseen: bool = Field(default=False, description="No listed part taught it without an ID.")


class ChangeRequest(Strict):
    bundle: Sha256
    replaces: Sha256 | None = Field(description="The active one that the person saw.")
    unqualified: bool = Field(default=False, description="Even if it is not qualified.")


@router.get("/models", include_in_schema=False)
async def page(
    request: Request, account: AsQuality, station: TheStation, recipe: str | None = None
) -> HTMLResponse:
    recipes = list(station.config.cell.recipes)
    if recipe is not None and recipe not in recipes:
        raise HTTPException(404, f"No recipe is named {recipe}")
    bounds = {"fewest_parts": FEWEST_PARTS, "most_parts": MOST_PARTS, "minutes": DEFAULT_MINUTES}
    return render(
        request, account, "models", 200, recipes=recipes, recipe=recipe or recipes[0], **bounds
    )


@router.get(_API)
async def overview(subject: Subject, station: TheStation, records: TheRecords) -> ModelsOverview:
    """A recipe's bundles with figures, and its good and known parts. Needs the quality role."""
    camera = (await station.daemon.current()).camera
    return await asyncio.to_thread(
        overview_of, subject.configuration, subject.recipe, records, camera
    )


@router.post(f"{_API}/good-parts", status_code=204)
async def take_good_parts(
    wanted: GoodPartsRequest, account: AsQuality, subject: Subject, station: TheStation
) -> None:
    """Have the stopped cell ask for good parts after its next reset. Needs the quality role."""
    if not all(side.has_geometry for side in subject.recipe.sides):
        raise RequestError("Plain photographs have no reference. Train from reviews instead")
    wish = GoodPartsWish(recipe=subject.recipe.name, good_parts=wanted.count)
    await _order(station, account.name, wish)


@router.get("/api/good-parts/{run}/picture", response_class=FileResponse)
def good_part_picture(run: Id, station: TheStation) -> FileResponse:
    """Its first face, as a JPEG. Needs the quality role."""
    if has_database(folder := station.config.data_dir / GOOD_PARTS):
        with Records.open(folder) as records:
            record = records.get(run)
        for picture in filter(Path.is_file, record.pictures.values() if record else ()):
            return FileResponse(picture, media_type="image/jpeg")
    raise HTTPException(404, f"No good part with a picture has the number {run}")


@router.post("/api/batches/{number}/end", status_code=204)
async def end_batch(number: Id, station: TheStation, account: AsQuality) -> None:
    """Stop the cell, and end its run of good or known parts. Needs the quality role."""
    await _order(station, account.name, EndBatch(batch=number))


@router.post(f"{_API}/learn", status_code=202)
async def learn(
    wanted: LearnRequest, account: AsQuality, subject: Subject, station: TheStation
) -> Job:
    """Learn a candidate from good parts. Needs the quality role."""
    library, parts = subject.library, list(dict.fromkeys(wanted.parts))
    find = partial(library.find, wanted.start) if wanted.start else library.active
    networks = await asyncio.to_thread(find)
    start = networks.folder if networks else station.config.first_networks
    if start is None:
        raise RequestError("The recipe has no networks to start from. Upload a bundle")
    options = (parts, start, wanted.minutes, wanted.with_reviews, account.name)
    title = f"Learn from {len(parts)} good parts" + " and reviews" * wanted.with_reviews
    return await _start(station, subject, account.name, "learn", title, *options)


@router.post(f"{_API}/train", status_code=202)
async def train(
    wanted: TrainRequest, account: AsQuality, subject: Subject, station: TheStation
) -> Job:
    """Train a candidate on the recipe's reviewed parts. Needs the quality role."""
    if not can_train():
        raise RequestError("This PC lacks the `train` extra. Export the data, and upload a bundle")
    options = (wanted.minutes, account.name)
    return await _start(station, subject, account.name, "train", "Train from reviews", *options)


@router.post(f"{_API}/export", status_code=202)
async def export(account: AsQuality, subject: Subject, station: TheStation) -> Job:
    """Pack the good and the labelled parts, in place of the last export. Needs the quality role."""
    name = f"{subject.recipe.name}-{local_time():%Y-%m-%d}.zip"
    station.jobs.require_free(_MAKING)
    for earlier in station.jobs.latest(kind="export"):
        await station.jobs.forget(earlier.id)
    return await _start(station, subject, account.name, "export", "Export the data", name)


@router.get("/api/exports/{job}", response_class=FileResponse)
async def download(job: Id, station: TheStation, account: AsQuality) -> FileResponse:
    """What an export job has packed, as a ZIP file. Needs the quality role."""
    found = station.jobs.get(job)
    name = found and found.result and found.result.get("download")
    if not name or not (file := station.jobs.folder_of(job) / name).is_file():
        raise HTTPException(404, "That export is gone. Export the data again")
    await asyncio.to_thread(station.audit, account.name, "data_exported", job=job, file=name)
    return FileResponse(file, filename=file.name)


@router.post(f"{_API}/uploads")
def begin_upload(
    wanted: UploadRequest, account: AsQuality, subject: Subject, station: TheStation
) -> Upload:
    """Begin to upload a bundle's ZIP file, in pieces. Needs the quality role."""
    if wanted.size_bytes > MAX_BUNDLE_BYTES:
        raise HTTPException(413, f"A bundle may have {MAX_BUNDLE_BYTES / 1e6:,.0f} MB at most")
    require_room(subject.configuration, 2 * wanted.size_bytes)
    return Upload(token=station.uploads.begin(account.name, wanted.size_bytes))


@router.put("/api/uploads/{token}", status_code=204)
def upload_piece(
    token: str,
    offset: Annotated[int, Query(ge=0)],
    piece: Annotated[bytes, Body(media_type="application/octet-stream")],
    station: TheStation,
    account: AsQuality,
) -> None:
    """The next piece, of 2 MB at most. Needs the quality role."""
    station.uploads.write(token, account.name, offset, piece)


@router.post(f"{_API}/uploads/{{token}}", status_code=202)
async def verify_upload(
    token: str, account: AsQuality, subject: Subject, station: TheStation
) -> Job:
    """Verify the uploaded file, and keep its bundle as a candidate. Needs the quality role."""
    station.jobs.require_free("upload")
    return await station.jobs.start(
        _bundle_job("verify_upload", subject.configuration, subject.recipe, account.name),
        kind="upload",
        title="Verify an uploaded bundle",
        actor=account.name,
        recipe=subject.recipe.name,
        given=station.uploads.finish(token, account.name),
    )


@router.get(f"{_API}/bundles/{{sha256}}/report", response_class=HTMLResponse)
def report(sha256: str, subject: Subject) -> Response:
    """What a learned bundle found of planted flaws, as one page. Needs the quality role."""
    if (file := subject.library.find(sha256).report) is None:
        raise HTTPException(404, "That bundle has no report")
    headers = {"Content-Security-Policy": _REPORT_POLICY}
    return FileResponse(file, media_type="text/html", headers=headers)


@router.post(f"{_API}/bundles/{{sha256}}/shadow", status_code=202)
async def shadow(sha256: str, account: AsQuality, subject: Subject, station: TheStation) -> Job:
    """List the latest parts that a bundle would judge otherwise. Needs the quality role."""
    recipe, state = subject.recipe, await station.daemon.current()
    folder = (await asyncio.to_thread(subject.library.find, sha256)).folder
    production = Production(state.setups[recipe.name], state.camera)
    return await station.jobs.start(
        partial(preview, subject.configuration, recipe, production, _SHADOWED_PARTS, models=folder),
        kind="shadow",
        title=f"Try {sha256[:12]} on the latest parts",
        actor=account.name,
        recipe=recipe.name,
    )


@router.delete(f"{_API}/bundles/{{sha256}}", status_code=204)
async def remove(sha256: str, account: AsQuality, subject: Subject, station: TheStation) -> None:
    """Remove a candidate. Needs the quality role."""
    for lane in (_MAKING, qualifying.LANE):
        station.jobs.require_free(lane)
    if (batch := (await station.daemon.current()).models.batch) is not None:
        raise RequestError(f"The cell is taking parts for {batch.actor}, who may need that bundle")
    await asyncio.to_thread(subject.library.remove, sha256)
    details = {"recipe": subject.recipe.name, "bundle_sha256": sha256}
    await asyncio.to_thread(station.audit_or_log, account.name, "candidate_removed", **details)


@router.post("/api/known-parts")
def read_list(
    table: Annotated[bytes, Body(media_type="application/octet-stream")],
) -> list[KnownPartRow]:
    """Read a CSV file as `cell qualify` does. It stores nothing. Needs the quality role."""
    with TemporaryDirectory() as scratch:
        (file := Path(scratch, "list.csv")).write_bytes(table)
        try:
            return [KnownPartRow.of(part) for part in read_known_parts(file)]
        except DataError as error:
            raise DataError(str(error).replace(str(file), "The file")) from None


@router.post(f"{_API}/known-parts", status_code=204)
async def run_known_parts(
    wanted: QualifyRequest, account: AsQuality, subject: Subject, station: TheStation
) -> None:
    """Have the stopped cell ask for these parts after its next reset. Needs the quality role."""
    parts, recipe = known_parts_of(wanted.parts), subject.recipe
    folder = (await asyncio.to_thread(subject.library.find, wanted.bundle)).folder
    # The daemon checks again. This answers at once, and leaves production alone.
    await asyncio.to_thread(
        LoadedQualification, subject.configuration, recipe, parts, folder, wanted.unseen
    )
    wish = KnownPartsWish(
        recipe=recipe.name, known_parts=parts, bundle=folder, vouched_unseen=wanted.unseen
    )
    await _order(station, account.name, wish)


@router.post(f"{_API}/replay", status_code=202)
async def replay(
    wanted: QualifyRequest, account: AsQuality, subject: Subject, station: TheStation
) -> Job:
    """Qualify a bundle on the known parts' stored frames. Needs the quality role."""
    parts, title = known_parts_of(wanted.parts), f"Qualify {wanted.bundle[:12]} by replay"
    folder = (await asyncio.to_thread(subject.library.find, wanted.bundle)).folder
    configuration, recipe = subject.configuration, subject.recipe
    return await qualifying.start_replay(
        station.jobs, configuration, recipe, parts, account.name, title, folder, wanted.unseen
    )


@router.post(f"{_API}/activate", status_code=202)
async def activate(
    wanted: ChangeRequest, account: AsQuality, subject: Subject, station: TheStation
) -> Job:
    """Put a bundle to use, between two parts. Needs the quality role."""
    return await _change(wanted, False, subject, station, account.name)


@router.post(f"{_API}/roll-back", status_code=202)
async def roll_back(
    wanted: ChangeRequest, account: AsQuality, subject: Subject, station: TheStation
) -> Job:
    """Return to the previous bundle, which `bundle` must be. Needs the quality role."""
    return await _change(wanted, True, subject, station, account.name)


async def _change(
    wanted: ChangeRequest, rolls_back: bool, subject: _Subject, station: Station, actor: str
) -> Job:
    change = qualifying.BundleChangeover(
        subject.configuration,
        subject.recipe,
        wanted.bundle,
        wanted.replaces,
        rolls_back,
        wanted.unqualified,
        actor,
        (await station.daemon.current()).camera,
    )
    await asyncio.to_thread(change.require_current)
    return await change.start(station.jobs)


async def _start(
    station: Station, subject: _Subject, actor: str, kind: str, title: str, *options: object
) -> Job:
    work = _bundle_job(kind, subject.configuration, subject.recipe, *options)
    return await station.jobs.start(
        work, kind=kind, title=title, actor=actor, recipe=subject.recipe.name, lane=_MAKING
    )


async def _order(station: Station, actor: str, wish: BatchWish) -> None:
    if refusal := (await station.daemon.ask(actor, wish)).refusal:
        raise HTTPException(409, refusal)

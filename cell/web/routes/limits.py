"""The Limits page: a recipe's limits and zones, their versions, and putting them to use."""

import asyncio
from functools import partial
from typing import Annotated

from fastapi import APIRouter, Depends, HTTPException, Request, Response
from fastapi.responses import HTMLResponse
from pydantic import BaseModel, Field

from cell.commissioning.limits.changing import Production, RecipeLimits
from cell.commissioning.limits.sheet import (
    FaceSheet,
    Mistake,
    SheetError,
    keys_by_kind,
    sheet_of,
    with_sheet,
)
from cell.commissioning.zoning.strokes import Stroke, after_stroke
from cell.configuration.faces import FaceRegion
from cell.configuration.paint import PaintLimits
from cell.daemon.configuration import RequestError
from cell.qualification.known_parts import (
    MAX_PARTS,
    KnownPart,
    names_what_taught_it,
    require_unseen,
)
from cell.records.recipe_versions import MAX_REASON_CHARS, Change, Version, changes_between
from cell.reports.shape import shape_json
from cell.web.bundle_figures import KnownPartRow, known_parts_of
from cell.web.jobs import limits as jobs
from cell.web.jobs.qualifying import LANE, start_replay
from cell.web.jobs.runner import Job
from cell.web.jobs.wording import for_a_page
from cell.web.messages import Strict
from cell.web.rendering import render
from cell.web.routes.parameters import (
    AsQuality,
    Id,
    TheStation,
    holds_quality,
    refusals_for_a_page,
)
from models.runtime.manifest import Manifest

router = APIRouter(
    dependencies=[Depends(holds_quality), Depends(refusals_for_a_page)], tags=["Limits"]
)

_OF_RECIPE = "/api/recipes/{name}/limits"
MOST_TRIED = 500


async def _production(name: str, station: TheStation) -> Production:
    state = await station.daemon.current()
    if name not in state.setups:
        raise HTTPException(404, f"No recipe is named {name}")
    return Production(state.setups[name], state.camera)


_TheProduction = Annotated[Production, Depends(_production)]


def _limits(name: str, station: TheStation, production: _TheProduction) -> RecipeLimits:
    return RecipeLimits(station.config.cell, name, production)


_TheLimits = Annotated[RecipeLimits, Depends(_limits)]


class Standing(BaseModel):
    """Of the newest limits."""

    running: bool = Field(description="The cell judges by them.")
    has_bundle: bool = Field(description="Without one, the cell takes them with its first.")
    must_qualify: bool
    unqualified: str | None
    failure: str | None = Field(description="Why they failed a qualification, if they did.")
    unchecked: str | None = Field(description="Why a reference check would be due.")
    refusal: str | None = Field(description="Why they may not be put to use.")
    known_parts: list[KnownPart] | None = Field(description="Null unless a replay can qualify.")
    code: str | None = Field(description="What confirms a label under these limits.")
    needs_confirming: bool
    needs_vouching: bool = Field(description="The bundle does not name all parts that taught it.")


class LimitsState(BaseModel):
    stamp: str = Field(description="A change must quote it.")
    sheet: dict[str, FaceSheet] = Field(description="The newest limits, by face.")
    pending: int | None = Field(description="Their version, unless the recipe's file has them.")
    in_file: int | None = Field(description="The file's version, if it is one.")
    versions: list[Version] = Field(description="Newest first.")
    kinds: dict[str, list[str]] = Field(description="Each with its measures.")
    paint_keys: list[str]
    standing: Standing


class Draft(Strict):
    sheet: dict[str, FaceSheet]


class Checked(BaseModel):
    mistakes: list[Mistake]
    changes: list[Change] = Field(default=[], description="From the recipe's file.")
    cautions: list[str] = []
    fingerprint: dict[str, str] | None = Field(default=None, description="A preview names its own.")


class Painting(Strict):
    areas: dict[str, tuple[FaceRegion, ...]] = Field(description="The zone so far, by face.")
    stroke: Stroke
    erase: bool = False


class Trial(Draft):
    parts: int = Field(default=20, ge=1, le=MOST_TRIED, description="How many of the latest.")


class Stamped(Strict):
    stamp: str


class Saving(Draft, Stamped):
    reason: str = Field(max_length=MAX_REASON_CHARS)


class Qualifying(Stamped):
    parts: list[KnownPartRow] = Field(max_length=MAX_PARTS)
    unseen: bool = Field(default=False, description="No listed part taught the bundle.")


@router.get("/limits", include_in_schema=False)
async def page(
    request: Request, account: AsQuality, station: TheStation, recipe: str | None = None
) -> HTMLResponse:
    names = list(station.config.cell.recipes)
    if recipe is None:
        recipe = (await station.daemon.current()).recipe
    if recipe not in names:
        raise HTTPException(404, f"No recipe is named {recipe}")
    return render(request, account, "limits", recipes=names, recipe=recipe)


@router.get(_OF_RECIPE)
def get_limits(limits: _TheLimits) -> LimitsState:
    """The newest limits and zones, where they stand, and the versions. Needs the quality role."""
    state, recipe, permit, labels = limits.state, limits.newest, limits.permit, limits.labels
    manifest, refusal = limits.bundle.manifest if limits.bundle else None, limits.refusal()
    return LimitsState(
        stamp=state.stamp,
        sheet=sheet_of(recipe),
        pending=limits.pending.number if limits.pending else None,
        in_file=state.in_file.number if state.in_file else None,
        versions=list(reversed(state.versions)),
        kinds=keys_by_kind(recipe, manifest.kinds if manifest else ()),
        paint_keys=[k for k in PaintLimits.model_fields if recipe.measures_relief or "colour" in k],
        standing=Standing(
            running=limits.is_running,
            has_bundle=manifest is not None,
            must_qualify=limits.must_qualify,
            unqualified=permit.unqualified,
            failure=limits.failure,
            unchecked=permit.unchecked,
            refusal=refusal and for_a_page(refusal),
            known_parts=list(labels.parts) if labels and permit.replayable else None,
            code=labels.code if labels else None,
            needs_confirming=bool(labels and labels.needs_confirming),
            needs_vouching=bool(manifest and _may_know_others(manifest)),
        ),
    )


def _may_know_others(manifest: Manifest) -> bool:
    return not names_what_taught_it(manifest) or require_unseen([], manifest, vouched=True) > 0


@router.get(f"{_OF_RECIPE}/shape", response_class=Response)
def get_shape(limits: _TheLimits) -> Response:
    """The part as the recipe's file has it, to paint on. Needs the quality role."""
    return Response(shape_json(limits.state.recipe), media_type="application/json")


@router.get(f"{_OF_RECIPE}/versions/{{version}}")
def get_version(version: Id, limits: _TheLimits) -> Draft:
    """An earlier version's limits and zones, which can be saved again. Needs the quality role."""
    for each in limits.state.versions:
        if each.number == version:
            return Draft(sheet=sheet_of(limits.with_version(each)))
    raise HTTPException(404, f"The recipe has no version {version}")


@router.post(f"{_OF_RECIPE}/check")
def check(draft: Draft, limits: _TheLimits) -> Checked:
    """What is wrong with these limits, or what they change. Needs the quality role."""
    try:
        recipe = with_sheet(limits.state.recipe, draft.sheet)
    except SheetError as error:
        return Checked(mistakes=list(error.mistakes))
    return Checked(
        mistakes=[],
        changes=changes_between(limits.state.recipe, recipe),
        cautions=list(map(for_a_page, limits.cautions(recipe))),
        fingerprint=dict(limits.fingerprint(recipe)),
    )


@router.post(f"{_OF_RECIPE}/stroke", response_model_exclude_none=True)
def paint(painting: Painting, limits: _TheLimits) -> dict[str, list[FaceRegion]]:
    """A zone's areas after one more stroke. It stores nothing. Needs the quality role."""
    areas = after_stroke(limits.state.recipe, painting.areas, painting.stroke, painting.erase)
    return {face: list(regions) for face, regions in areas.items()}


@router.post(f"{_OF_RECIPE}/preview", status_code=202)
async def preview(
    account: AsQuality,
    trial: Trial,
    limits: _TheLimits,
    production: _TheProduction,
    station: TheStation,
) -> Job:
    """Judge the latest stored parts by these limits, and list the flips. Needs the quality role."""
    recipe = await asyncio.to_thread(with_sheet, limits.state.recipe, trial.sheet)
    return await station.jobs.start(
        partial(jobs.preview, limits.configuration_with(recipe), recipe, production, trial.parts),
        kind="limits-preview",
        title=f"Try limits on the latest {trial.parts} parts",
        actor=account.name,
        recipe=recipe.name,
    )


@router.post(f"{_OF_RECIPE}/versions", status_code=201)
def save(account: AsQuality, saving: Saving, limits: _TheLimits) -> Version:
    """Keep these limits as a version, which nothing runs yet. Needs the quality role."""
    limits.require_current(saving.stamp)
    recipe = with_sheet(limits.state.recipe, saving.sheet)
    if sheet_of(recipe) == sheet_of(limits.newest):
        raise RequestError("These are the newest limits already")
    return limits.versions.save(recipe, saving.stamp, account.name, saving.reason)


@router.post(f"{_OF_RECIPE}/qualify", status_code=202)
async def qualify(
    account: AsQuality, asked: Qualifying, limits: _TheLimits, station: TheStation
) -> Job:
    """Qualify the newest limits by replay. Needs the quality role."""
    limits.require_current(asked.stamp)
    recipe = await asyncio.to_thread(lambda: limits.newest)
    parts = known_parts_of(asked.parts)
    configuration, title = limits.configuration_with(recipe), "Qualify new limits"
    return await start_replay(
        station.jobs, configuration, recipe, parts, account.name, title, vouched_unseen=asked.unseen
    )


@router.post(f"{_OF_RECIPE}/use", status_code=202)
async def use(
    account: AsQuality,
    asked: Stamped,
    name: str,
    limits: _TheLimits,
    production: _TheProduction,
    station: TheStation,
) -> Job:
    """Write the newest limits to the recipe's file, and have the cell take them between two parts.

    Refused if they would stop a line that may run. Needs the quality role.
    """
    await asyncio.to_thread(limits.require_usable, asked.stamp)
    return await station.jobs.start(
        partial(jobs.put_to_use, station.config.cell, name, production, asked.stamp, account.name),
        kind="limits-use",
        title="Put new limits to use",
        actor=account.name,
        recipe=name,
        lane=LANE,
        writes_records=True,
        cancellable=False,
    )

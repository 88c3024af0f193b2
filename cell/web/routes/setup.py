"""The set-up page: the live camera, exposures and the calibration's state. Nothing here moves."""

import asyncio
from typing import Annotated, TypeVar

from fastapi import APIRouter, Depends, HTTPException, Path, Request
from fastapi.responses import HTMLResponse
from pydantic import BaseModel, Field

from cell.commissioning.exposures.metering import FoundExposure
from cell.commissioning.exposures.saving import Effect, RecipeExposures
from cell.commissioning.exposures.stored import exposures_from_parts
from cell.configuration.exposures import exposures_of, lights_by_name
from cell.records.accounts import Account
from cell.records.database import local_time
from cell.records.recipe_versions import StaleEditError
from cell.web.calibration_state import CalibrationState, calibration_state
from cell.web.messages import Strict
from cell.web.rendering import render
from cell.web.routes.parameters import AsQuality, TheStation
from cell.web.setup_messages import CameraState, ExposureUs, Lighting, Look, RecipeInUse, SetupWish
from cell.web.station import Station

router = APIRouter(tags=["Set-up"])

Answer = TypeVar("Answer", CameraState, RecipeInUse)
Token = Annotated[str, Path(max_length=64)]


async def _recipe_name(recipe: str, station: TheStation, _: AsQuality) -> str:
    if recipe not in station.config.cell.recipes:
        raise HTTPException(404, f"No recipe is named {recipe}")
    return recipe


RecipeName = Annotated[str, Depends(_recipe_name)]


class Begin(Look):
    recipe: str = Field(max_length=64, description="Whose part is outlined and metered.")


class LookAgain(Look):
    seen: int = Field(default=0, ge=0, le=2**53, description="The number of the last picture.")


class Exposures(BaseModel):
    stamp: str = Field(description="A change must quote it.")
    exposures_us: dict[str, float] = Field(description="In the recipe's file, by light.")
    lightings: dict[str, Lighting] = Field(description="Each light's first shot.")
    earlier_us: dict[str, float] | None = Field(description="Before the last change of them.")
    in_use: RecipeInUse


class NewExposures(Strict):
    exposures_us: dict[Annotated[str, Field(max_length=64)], ExposureUs] = Field(max_length=9)


class ExposureChange(NewExposures):
    stamp: str = Field(max_length=64)
    even_unqualified: bool = Field(default=False, description="Needed to void a qualification.")


@router.get("/setup", include_in_schema=False)
async def page(
    request: Request, station: TheStation, account: AsQuality, recipe: str | None = None
) -> HTMLResponse:
    cell = station.config.cell
    recipe = recipe or (await station.daemon.current()).recipe
    return render(
        request,
        account,
        "setup",
        recipe=await _recipe_name(recipe, station, account),
        recipes=list(cell.recipes),
        lamps=cell.settings.panel.lamps if cell.settings.panel else (),
        has_lcd=cell.settings.display is not None,
        calibration=await asyncio.to_thread(calibration_state, cell, local_time()),
    )


@router.get("/api/setup/calibration")
def get_calibration(station: TheStation, _: AsQuality) -> CalibrationState:
    """The calibration that the daemon runs. Like all of set-up, it needs the quality role."""
    return calibration_state(station.config.cell, local_time())


@router.post("/api/setup/camera")
async def begin(wanted: Begin, station: TheStation, account: AsQuality) -> CameraState:
    """Borrow the camera and its lights from a stopped cell. A reset takes them back."""
    look = Look(lighting=wanted.lighting, spot=wanted.spot)
    wish = SetupWish(step="begin", recipe=wanted.recipe, look=look)
    return await _ask(station, account, wish, CameraState, "live_camera")


@router.put("/api/setup/camera/{token}")
async def look_again(
    token: Token, wanted: LookAgain, station: TheStation, account: AsQuality
) -> CameraState:
    """Ask for another frame, and get the latest. After 3 s without this, the lights go out."""
    look = Look(lighting=wanted.lighting, spot=wanted.spot)
    wish = SetupWish(step="look", token=token, look=look, seen=wanted.seen)
    return await _ask(station, account, wish, CameraState)


@router.post("/api/setup/camera/{token}/search")
async def search(token: Token, station: TheStation, account: AsQuality) -> CameraState:
    """Find exposures with the camera. Keep asking for frames until `found` comes."""
    return await _ask(station, account, SetupWish(step="search", token=token), CameraState)


@router.delete("/api/setup/camera/{token}", status_code=204)
async def end(token: Token, station: TheStation, account: AsQuality) -> None:
    """Give the camera back, with the lights off."""
    await _ask(station, account, SetupWish(step="end", token=token), CameraState)


@router.get("/api/setup/recipes/{recipe}/exposures")
async def get_exposures(name: RecipeName, station: TheStation, account: AsQuality) -> Exposures:
    """A recipe's exposures, in its file and in use."""
    in_use = await _ask(station, account, SetupWish(step="describe", recipe=name), RecipeInUse)
    return await asyncio.to_thread(_exposures, station, name, in_use)


@router.get("/api/setup/recipes/{recipe}/exposures/from-parts")
async def from_parts(
    name: RecipeName, station: TheStation, account: AsQuality
) -> list[FoundExposure]:
    """Work exposures out from the last parts' frames. The cell must be stopped."""

    def work() -> list[FoundExposure]:
        with station.records() as records:
            return exposures_from_parts(records, _of(station, name).versions.read().recipe)

    await _require_halted(station, account, name)
    return await asyncio.to_thread(work)


@router.post("/api/setup/recipes/{recipe}/exposures/effect")
def effect(name: RecipeName, wanted: NewExposures, station: TheStation) -> Effect:
    """What saving these would do. It changes nothing."""
    exposures = _of(station, name)
    return exposures.effect(exposures.versions.read().recipe, wanted.exposures_us)


@router.put("/api/setup/recipes/{recipe}/exposures")
async def save(
    name: RecipeName, change: ExposureChange, station: TheStation, account: AsQuality
) -> Exposures:
    """Write exposures into the recipe, and have the daemon take them. The cell must be stopped."""
    await _require_halted(station, account, name)
    given = (change.exposures_us, change.stamp, account.name, change.even_unqualified)
    try:
        await asyncio.to_thread(_of(station, name).write, *given)
    except StaleEditError as error:
        raise HTTPException(409, f"Not saved: {error}") from None
    return await use(name, station, account)


@router.post("/api/setup/recipes/{recipe}/exposures/use")
async def use(name: RecipeName, station: TheStation, account: AsQuality) -> Exposures:
    """Have the daemon take the exposures in the recipe's file, between two parts."""
    wish = SetupWish(step="take_exposures", recipe=name)
    in_use = await _ask(station, account, wish, RecipeInUse, "exposures_activated")
    return await asyncio.to_thread(_exposures, station, name, in_use)


def _of(station: Station, name: str) -> RecipeExposures:
    return RecipeExposures(station.config.cell, name)


def _exposures(station: Station, name: str, in_use: RecipeInUse) -> Exposures:
    exposures = _of(station, name)
    state = exposures.versions.read()
    lights = lights_by_name(state.recipe)
    return Exposures(
        stamp=state.stamp,
        exposures_us=exposures_of(state.recipe),
        lightings={key: Lighting.of(light.shots()[0]) for key, light in lights.items()},
        earlier_us=exposures.earlier(state),
        in_use=in_use,
    )


async def _require_halted(station: Station, account: Account, name: str) -> None:
    in_use = await _ask(station, account, SetupWish(step="describe", recipe=name), RecipeInUse)
    if in_use.change_refusal:
        raise HTTPException(409, in_use.change_refusal)


async def _ask(
    station: Station,
    account: Account,
    wish: SetupWish,
    kind: type[Answer],
    audited_as: str | None = None,
) -> Answer:
    answer = await station.daemon.ask(account.name, wish, audited_as, recipe=wish.recipe)
    if not isinstance(answer.setup, kind):
        raise HTTPException(409, answer.refusal)
    return answer.setup

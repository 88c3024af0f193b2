"""Tries exposures with the camera, from wherever the head stands. Nothing moves."""

from dataclasses import replace

from cell.commissioning.exposures.metering import (
    FoundExposure,
    Reading,
    better_exposure_us,
    found,
    levels_text,
    metered_area,
    not_found,
    read,
)
from cell.commissioning.exposures.standpoint import Standpoint, find_standpoint
from cell.configuration.calibration import Calibration
from cell.configuration.exposures import PLACEMENT, lights_by_name
from cell.configuration.lights import LampLight, Light
from cell.configuration.recipe import Recipe
from cell.control.camera_loan import StillCamera
from cell.inspection.pixels import Mask
from drivers.camera.interface import Frame
from drivers.display.patterns import BLACK

_TRIES = 16
_MOST_UNLIT_SHARE = 0.6
"""Of the highlights. With more, the exposure would suit the daylight and not the light."""


class _NotFound(Exception):
    """The message says why, and what to do."""


async def search_exposures(
    camera: StillCamera, recipe: Recipe, calibration: Calibration | None, has_lcd: bool
) -> list[FoundExposure]:
    """One for each of the recipe's lights. Only a light that is used from here can be found."""
    before = await find_standpoint(camera, recipe, calibration)
    results = []
    for name, light in lights_by_name(recipe).items():
        try:
            if camera.part_present() is False:
                raise _NotFound("The part sensor sees no part. Load one")
            search = _LightSearch(camera, name, _area(recipe, name, light, before), before)
            good, reading = await search.settle(light)
            if has_lcd or isinstance(light, LampLight):
                await search.require_lit(good, reading)
            if not before.is_same_as(await find_standpoint(camera, recipe, calibration)):
                raise _NotFound("An axis moved meanwhile. Try again")
        except _NotFound as error:
            results.append(not_found(name, light, str(error)))
        else:
            results.append(found(name, light, good.exposure_us, levels_text(good, [reading])))
    return results


def _area(recipe: Recipe, name: str, light: Light, standpoint: Standpoint) -> Mask | None:
    """None is all of the frame: a part is found by its outline, so the table counts too."""
    if standpoint.position is None:
        raise _NotFound("An axis is moving or does not answer. Release the emergency stop")
    if name == PLACEMENT:
        if not standpoint.at_load_pose:
            raise _NotFound(
                "The head is not at the load pose. Reset and start, or go by the last parts"
            )
        return None
    if standpoint.view is None:
        raise _NotFound("The head is not at a view. Jog it to one, or go by the last parts")
    if not any(side.has_geometry for side in recipe.sides):
        return None
    if standpoint.part is None:
        raise _NotFound("The table is not homed. Press reset and start, then stop")
    if (area := metered_area(light, standpoint.part)) is None:
        raise _NotFound("Too little of the part shows this light from here")
    return area


class _LightSearch:
    def __init__(
        self, camera: StillCamera, name: str, area: Mask | None, standpoint: Standpoint
    ) -> None:
        self._camera, self._name, self._area, self._part = camera, name, area, standpoint.part

    async def settle(self, light: Light) -> tuple[Light, Reading]:
        """The light with a good exposure, which has been tried and not merely worked out."""
        for _ in range(_TRIES):
            reading = self._read([await self._camera.take(shot) for shot in light.shots()])
            better_us = better_exposure_us(self._name, light, [reading])
            if better_us is None:
                return light, reading
            if better_us == light.exposure_us:
                how = "bright" if reading.highlights > 127 else "dark"
                raise _NotFound(
                    f"Still too {how} at {better_us / 1000:g} ms."
                    " Check the lens cap, the aperture and the light"
                )
            light = light.model_copy(update={"exposure_us": better_us})
        raise _NotFound("The brightness does not follow the exposure. Run `cell hil`")

    async def require_lit(self, light: Light, reading: Reading) -> None:
        unlit = replace(light.shots()[0], pattern=BLACK, lamps=frozenset())
        without = self._read([await self._camera.take(unlit)])
        if without.highlights > _MOST_UNLIT_SHARE * reading.highlights:
            raise _NotFound(
                "The picture is nearly as bright with this light off."
                " Check the light, and shade the cell"
            )

    def _read(self, frames: list[Frame]) -> Reading:
        if self._part and frames[0].pixels.shape[:2] != self._part.frame_shape:
            raise _NotFound("The camera's frames are not the size that was calibrated")
        return read(frames, self._area)

"""`cell exposures`"""

from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

from cell.cli.options import ConfigOption, JsonOption, RecipeOption, SetOption
from cell.cli.output import print_json, refusing_bad_input, tell

if TYPE_CHECKING:
    from cell.commissioning.exposures.metering import FoundExposure
    from cell.configuration.recipe import Recipe
    from cell.daemon.configuration import Configuration


def exposures(
    config: ConfigOption,
    recipe_name: RecipeOption = None,
    from_parts: Annotated[
        bool, typer.Option("--from-parts", help="Use the last parts' frames, and not the camera.")
    ] = False,
    save: Annotated[bool, typer.Option("--save", help="Write them into the recipe.")] = False,
    unqualified: Annotated[
        bool, typer.Option("--unqualified", help="Save even if that voids the qualification.")
    ] = False,
    overrides: SetOption = None,
    as_json: JsonOption = False,
) -> None:
    """Find the exposure time of each of a recipe's lights. Moves nothing."""
    from cell.commissioning.exposures.stored import exposures_from_parts
    from cell.daemon.configuration import RequestError, load_configuration
    from cell.records.reader import Records
    from cell.records.recipe_versions import StaleEditError

    with refusing_bad_input(RequestError, StaleEditError):
        configuration = load_configuration(config, overrides or (), with_bundles=False)
        recipe = configuration.recipe_named(recipe_name)
        if from_parts:
            with Records.open(configuration.settings.storage.data_dir) as records:
                found = exposures_from_parts(records, recipe)
        else:
            found = _with_camera(configuration, recipe)
        for each in found:
            if as_json:
                print_json(asdict(each))
            else:
                print(_line(each))
        if all(each.found_us is None for each in found):
            raise typer.Exit(1)
        changes = {
            each.light: each.found_us
            for each in found
            if each.found_us and each.found_us != each.exposure_us
        }
        if changes and save:
            _save(configuration, recipe, changes, unqualified)
        elif changes:
            tell("Nothing was changed. --save writes these into the recipe")


def _line(found: "FoundExposure") -> str:
    outcome = "is good" if found.found_us == found.exposure_us else "not found"
    if found.found_us and found.found_us != found.exposure_us:
        outcome = f"should be {found.found_us:g} µs"
    return f"{found.light:16} {found.exposure_us:7g} µs  {outcome:20} {found.note}"


def _with_camera(configuration: "Configuration", recipe: "Recipe") -> list["FoundExposure"]:
    from cell.cli.attending import attend
    from cell.commissioning.exposures.search import search_exposures
    from cell.control.attended import AttendedSession
    from cell.daemon.configuration import RequestError
    from cell.daemon.device_factory import DeviceSet

    settings, calibration = configuration.settings, configuration.calibration
    device_set = DeviceSet(settings, calibration)
    if device_set.replay:
        raise RequestError("this cell reads photographs from files, and has no camera")
    if simulation := device_set.simulation:
        simulation.load_part(simulation.next_part(defective=False))

    async def work(session: AttendedSession) -> list["FoundExposure"]:
        camera = session.still_camera()
        try:
            return await search_exposures(camera, recipe, calibration, bool(settings.display))
        finally:
            await camera.close()

    return attend(device_set, work)


def _save(
    configuration: "Configuration", recipe: "Recipe", changes: dict[str, float], unqualified: bool
) -> None:
    from cell.commissioning.exposures.saving import RecipeExposures
    from cell.records.audit import system_account
    from cell.records.database import has_database, local_time
    from cell.records.recipe_versions import StaleEditError
    from cell.records.store import Store

    if not has_database(data_dir := configuration.settings.storage.data_dir):
        Store(data_dir, local_time).close()
    stored = RecipeExposures(configuration, recipe.name)
    state = stored.versions.read()
    if state.recipe != recipe:
        raise StaleEditError(f"{stored.versions.file} was edited meanwhile")
    effect = stored.effect(recipe, changes)
    if effect.voids_qualification and not unqualified:
        tell("To accept what follows, add --unqualified")
    version = stored.write(changes, state.stamp, system_account(), unqualified)
    tell(f"Written to {stored.versions.file}, as version {version.number}.")
    tell(" ".join(effect.consequences))
    tell("A running daemon takes them at a restart, or from the station's Set-up page")

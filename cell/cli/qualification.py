"""`cell qualification`, `override` and `activate`. All of them work while the cell runs."""

from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cell.cli.options import ConfigOption, JsonOption, RecipeOption, SetOption
from cell.cli.output import print_json, refuse, tell

if TYPE_CHECKING:
    from cell.configuration.recipe import Recipe
    from cell.daemon.configuration import Configuration
    from cell.qualification.ledger import Ledger
    from cell.qualification.permit import Permit
    from models.runtime.bundle import Bundle


def qualification(
    config: ConfigOption,
    recipe_name: RecipeOption = None,
    suspects: Annotated[
        bool, typer.Option("--suspects", help="List the parts that a failed check puts in doubt.")
    ] = False,
    overrides: SetOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show a recipe's qualification, reference check, override and drift."""
    from cell.cli import trials
    from cell.cli.results import print_records
    from cell.cli.verdict_text import printable
    from cell.control.provenance import vouches_for
    from cell.qualification.drift import drift_of
    from drivers.device import Provenance

    with trials.refusing_bad_input():
        configuration, recipe = trials.chosen_recipe(config, overrides, recipe_name)
        with trials.ledger_beside_daemon(configuration.settings, writable=False) as ledger:
            if suspects:
                print_records(ledger.suspects(recipe.name), as_json)
                return
            bundle = trials.bundle_of(configuration, recipe, None)
            found = _clearance(configuration, recipe, bundle, ledger)
            held, check = found.qualification, ledger.history(recipe.name).check
            drift = list(drift_of(ledger.records, held).values()) if held else []
    if as_json:
        entries = {"qualification": held, "check": check, "override": found.override}
        print_json(
            {"recipe": recipe.name, "bundle_sha256": bundle.sha256, "refusal": found.refusal}
            | {name: entry and entry.model_dump(mode="json") for name, entry in entries.items()}
            | {"drift": drift}
        )
        return
    lines = [f"Recipe {recipe.name}, bundle {bundle.sha256[:12]}", found.unqualified]
    if held:
        lines.append(f"Qualified by {held.actor} on {held.time:%Y-%m-%d %H:%M}")
        if not vouches_for(held.camera, Provenance.REAL):
            lines.append(f"The camera was {held.camera}, so this does not count with a real one")
    if check and not found.unchecked:
        lines.append(f"Reference parts checked on {check.time:%Y-%m-%d %H:%M}")
    lines.append(found.unchecked)
    if given := found.override:
        lines.append(
            f"Overridden by {given.actor} until {given.until:%Y-%m-%d %H:%M}: {given.reason}"
        )
    for line in filter(None, (*lines, *drift)):
        print(printable(line))


def override(
    reason: Annotated[str, typer.Argument(metavar="REASON", help="For the audit trail.")],
    config: ConfigOption,
    hours: Annotated[float | None, typer.Option(help="How long it lasts: at most 24.")] = None,
    end: Annotated[bool, typer.Option("--end", help="End the override now.")] = False,
    recipe_name: RecipeOption = None,
    overrides: SetOption = None,
) -> None:
    """Allow production without a valid qualification or check, in the name of this account."""
    from cell.cli import trials
    from cell.cli.review import system_account
    from cell.daemon.storage import local_time
    from cell.qualification.fingerprint import fingerprint_of
    from cell.qualification.ledger import Override
    from cell.qualification.permit import MAX_OVERRIDE_HOURS

    if (hours is None) != end:
        refuse("give either --hours or --end")
    if hours is not None and not 0 < hours <= MAX_OVERRIDE_HOURS:
        refuse(f"--hours must be above 0 and at most {MAX_OVERRIDE_HOURS}")
    if not 0 < len(reason.strip()) <= 500:
        refuse("give a reason of 1 to 500 characters")
    with trials.refusing_bad_input():
        configuration, recipe = trials.chosen_recipe(config, overrides, recipe_name)
        bundle, now = trials.bundle_of(configuration, recipe, None), local_time()
        entry = Override(
            recipe=recipe.name,
            fingerprint=dict(
                fingerprint_of(
                    recipe, configuration.calibration, bundle.sha256, configuration.settings.camera
                )
            ),
            reason=reason.strip().encode(errors="replace").decode(),
            until=now + timedelta(hours=hours) if hours else None,
        )
        with trials.ledger_beside_daemon(configuration.settings) as ledger:
            ledger.append(entry, system_account(), now)
    if entry.until:
        tell(f"Recipe {recipe.name} may run as it is until {entry.until:%Y-%m-%d %H:%M}.")
    else:
        tell(f"No override is in force for recipe {recipe.name}.")


def activate(
    config: ConfigOption,
    folder: Annotated[Path | None, typer.Argument(metavar="[BUNDLE]")] = None,
    roll_back: Annotated[
        bool, typer.Option("--roll-back", help="Return to the bundle before the active one.")
    ] = False,
    unqualified: Annotated[
        bool, typer.Option("--unqualified", help="Even though a real cell will then take no part.")
    ] = False,
    recipe_name: RecipeOption = None,
    overrides: SetOption = None,
    as_json: JsonOption = False,
) -> None:
    """Make a bundle the one that a recipe runs. A running cell changes over between two parts."""
    from cell.cli import trials
    from cell.cli.review import system_account
    from cell.daemon.storage import local_time
    from cell.qualification.activation import Activations
    from cell.records.audit import append_audit

    if (folder is None) != roll_back:
        refuse("give either a BUNDLE or --roll-back")
    with trials.refusing_bad_input():
        configuration, recipe = trials.chosen_recipe(config, overrides, recipe_name)
        settings = configuration.settings
        if settings.inference.models:
            refuse("the setting inference.models fixes every recipe's bundle. Remove it")
        activations = Activations(settings.storage.data_dir)
        with trials.ledger_beside_daemon(settings) as ledger, activations.changing():
            before = activations.so_far(recipe)
            if folder is None and len(before) < 2:
                refuse(f"recipe {recipe.name} has no earlier bundle to go back to")
            bundle = trials.bundle_of(
                configuration, recipe, folder or activations.folder_of(before[-2])
            )
            lack = _clearance(configuration, recipe, bundle, ledger).unqualified
            if lack and not (roll_back or unqualified):
                refuse(f"with this bundle: {lack}. Run `cell qualify --models {folder}` first")
            _require_runnable(configuration, recipe, bundle)
            after = before[:-1] if roll_back else (*before, activations.keep(bundle))
            details = {
                "recipe": recipe.name,
                "from": next(reversed(before), None),
                "to": bundle.sha256,
            }
            action = "bundle_rolled_back" if roll_back else "bundle_activated"
            with ledger.records.database.transaction("record the activation") as sql:
                append_audit(sql, local_time(), system_account(), action, details)
            activations.write(
                recipe, before if before[-1:] == (bundle.sha256,) and folder else after
            )
    if as_json:
        print_json(details | {"qualified": not lack})
    tell(f"Recipe {recipe.name} runs bundle {bundle.sha256[:12]} from its next part on.")
    if lack:
        tell(f"warning: {lack}")


def _clearance(
    configuration: "Configuration", recipe: "Recipe", bundle: "Bundle", ledger: "Ledger"
) -> "Permit":
    from cell.daemon.storage import local_time
    from cell.qualification.fingerprint import fingerprint_of
    from cell.qualification.permit import clearance_of

    fingerprint = fingerprint_of(
        recipe, configuration.calibration, bundle.sha256, configuration.settings.camera
    )
    shifts, history = configuration.settings.production.shifts, ledger.history(recipe.name)
    return clearance_of(recipe, fingerprint, history, None, shifts, local_time())


def _require_runnable(configuration: "Configuration", recipe: "Recipe", bundle: "Bundle") -> None:
    """Or else the daemon's next start would fail."""
    from cell.line.defect_codes import load_defect_codes
    from cell.line.files import SettingError
    from models.runtime.detector import Detector

    settings = configuration.settings
    try:
        load_defect_codes(settings.defect_codes, bundle.manifest.kinds)
    except SettingError as error:
        refuse(f"recipe {recipe.name} could not report this bundle's defects: {error}")
    Detector(bundle, 1, settings.inference.providers)

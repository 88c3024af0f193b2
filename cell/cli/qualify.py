"""`cell qualify` and `reference` run known parts; the others work while the cell runs."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cell.cli.options import ConfigOption, JsonOption, RecipeOption, SetOption
from cell.cli.output import print_json, printable, refuse, tell, tell_printable
from cell.records.audit import system_account

if TYPE_CHECKING:
    from cell.commissioning.requalifying import Requalified
    from cell.configuration.recipe import Recipe
    from cell.daemon.configuration import Configuration
    from cell.qualification.ledger import Qualified
    from cell.qualification.replay_rules import Candidates
    from cell.qualification.study import Study


def qualify(
    parts_file: Annotated[
        Path, typer.Argument(metavar="PARTS", help="A CSV file: part, label and size_mm.")
    ],
    config: ConfigOption,
    recipe_name: RecipeOption = None,
    models: Annotated[
        Path | None, typer.Option(metavar="BUNDLE", help="A candidate, to be activated later.")
    ] = None,
    replay: Annotated[
        bool,
        typer.Option("--replay", help="Judge the parts' stored frames again, while the cell runs."),
    ] = False,
    recipe_file: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="With --replay: a copy of the recipe with new limits."),
    ] = None,
    unseen: Annotated[
        bool,
        typer.Option("--unseen", help="Vouch that no listed part taught the bundle without an ID."),
    ] = False,
    picture: Annotated[Path, typer.Option(metavar="PNG")] = Path("qualification.png"),
    overrides: SetOption = None,
    as_json: JsonOption = False,
) -> None:
    """Run known parts several times each, and record whether the recipe may run production."""
    from cell.cli.batches import TerminalHost, chosen_recipe
    from cell.cli.step_report import conclude, require_writable
    from cell.commissioning import qualifying

    if recipe_file and not replay:
        refuse("--recipe-file goes with --replay")
    require_writable(picture)
    with chosen_recipe(config, overrides, recipe_name) as (configuration, recipe):
        candidates = None
        if replay:
            found = _replay(configuration, recipe, parts_file, models, recipe_file, unseen)
            entry, study, report, candidates = found
        else:
            entry, study, report = qualifying.qualify(
                configuration, recipe, parts_file, system_account(), TerminalHost(), models, unseen
            )
        if not as_json:
            _print_figures(study)
            for line in _replay_lines(entry, candidates):
                print(printable(line))
        shown = {"recipe", "fingerprint", "ranges", "runs", "replay"}
        fields = entry.model_dump(mode="json", include=shown) | entry.figures
        fields |= {"simulated": study.simulated, "candidates": _candidates_json(candidates)}
        title = f"Qualification of {recipe.name}" + " by replay" * replay
        conclude(title + " (simulated)" * study.simulated, report, picture, fields, as_json)
        if models or recipe_file:
            copy = f"copy {recipe_file} over {configuration.recipe_file(recipe.name)}, and "
            command = f"cell activate {models or '--limits'}"
            tell_printable(f"To use it, {copy if recipe_file else ''}run `{command}`")
        elif replay:
            tell("If its limits are new to a running daemon, run `cell activate --limits`")


def _replay(
    configuration: "Configuration",
    recipe: "Recipe",
    parts_file: Path,
    models: Path | None,
    recipe_file: Path | None,
    unseen: bool,
) -> "Requalified":
    from cell.cli.step_report import FAILED
    from cell.commissioning import requalifying
    from cell.qualification.known_parts import read_known_parts

    if recipe_file:
        recipe = requalifying.candidate_recipe(recipe, recipe_file)
    job = requalifying.Requalification(
        configuration, recipe, read_known_parts(parts_file), models, unseen
    )
    try:
        return job.run(system_account(), lambda done, runs: tell(f"[{done}/{runs}] runs replayed"))
    except KeyboardInterrupt:
        tell("Stopped. It counts as a candidate that was tried.")
        raise typer.Exit(FAILED) from None


def reference(
    config: ConfigOption,
    recipe_name: RecipeOption = None,
    picture: Annotated[Path, typer.Option(metavar="PNG")] = Path("reference-check.png"),
    overrides: SetOption = None,
    as_json: JsonOption = False,
) -> None:
    """Check the recipe's reference parts, with the daemon stopped. A running one asks by itself."""
    from cell.cli.batches import TerminalHost, chosen_recipe
    from cell.cli.results import print_records
    from cell.cli.step_report import conclude, require_writable
    from cell.commissioning import qualifying

    require_writable(picture)
    with chosen_recipe(config, overrides, recipe_name) as (configuration, recipe):
        check, suspects, report = qualifying.check_reference_parts(
            configuration, recipe, system_account(), TerminalHost()
        )
        if not check.passed and not as_json:
            print(f"{len(suspects)} parts were released since the last good check.")
            if suspects:
                print_records(suspects, as_json=False)
        listed = [{"id": record.id, "part_id": record.part_id} for record in suspects]
        fields = {"recipe": recipe.name, "runs": check.runs, "suspects": listed}
        conclude(f"Reference check of {recipe.name}", report, picture, fields, as_json)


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
    from cell.cli.batches import chosen_recipe
    from cell.cli.results import print_records
    from cell.commissioning import qualifying
    from cell.control.provenance import vouches_for
    from drivers.device import Provenance

    with chosen_recipe(config, overrides, recipe_name) as (configuration, recipe):
        if suspects:
            with qualifying.open_ledger(configuration.settings, writable=False) as ledger:
                print_records(ledger.suspects(recipe.name), as_json)
            return
        status = qualifying.status_of(configuration, recipe)
    permit, check, sha256 = status.permit, status.check, status.bundle_sha256
    held = permit.qualification
    if as_json:
        entries = {"qualification": held, "check": check, "override": permit.override}
        print_json(
            {"recipe": recipe.name, "bundle_sha256": sha256, "refusal": permit.refusal}
            | {name: entry and entry.model_dump(mode="json") for name, entry in entries.items()}
            | {"drift": status.drift, "candidates": _candidates_json(status.candidates)}
        )
        return
    lines = [f"Recipe {recipe.name}, bundle {sha256[:12]}", permit.unqualified]
    if held:
        lines.append(f"Qualified by {held.actor} on {held.time:%Y-%m-%d %H:%M}")
        lines += _replay_lines(held, status.candidates)
        if not vouches_for(held.camera, Provenance.REAL):
            lines.append(f"The camera was {held.camera}, so this does not count with a real one")
    if check and not permit.unchecked:
        lines.append(f"Reference parts checked on {check.time:%Y-%m-%d %H:%M}")
    lines.append(permit.unchecked)
    if given := permit.override:
        lines.append(
            f"Overridden by {given.actor} until {given.until:%Y-%m-%d %H:%M}: {given.reason}"
        )
    for line in filter(None, (*lines, *status.drift)):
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
    from cell.cli.batches import chosen_recipe
    from cell.commissioning import qualifying

    if (hours is None) != end:
        refuse("give either --hours or --end")
    with chosen_recipe(config, overrides, recipe_name) as (configuration, recipe):
        entry = qualifying.override(configuration, recipe, reason, hours, system_account())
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
    limits: Annotated[
        bool, typer.Option("--limits", help="Take the limits that the recipe's file holds now.")
    ] = False,
    unqualified: Annotated[
        bool, typer.Option("--unqualified", help="Even though a real cell will then take no part.")
    ] = False,
    recipe_name: RecipeOption = None,
    overrides: SetOption = None,
    as_json: JsonOption = False,
) -> None:
    """Put a bundle or new limits to use. A running cell changes over between two parts."""
    from cell.cli.batches import chosen_recipe
    from cell.commissioning import qualifying

    if (folder is not None) + roll_back + limits != 1:
        refuse("give either a BUNDLE, --limits or --roll-back")
    actor = system_account()
    with chosen_recipe(config, overrides, recipe_name) as (configuration, recipe):
        if limits:
            change = qualifying.activate_limits(configuration, recipe, actor, unqualified)
        else:
            change = qualifying.activate(configuration, recipe, folder, actor, unqualified)
    if as_json:
        print_json(change.details | {"qualified": not change.unqualified})
    what = f"bundle {change.bundle_sha256[:12]}"
    what += ", with the limits in its file," if change.details["limits"] else ""
    tell(f"Recipe {recipe.name} runs {what} from its next part on.")
    if lack := change.unqualified or change.unchecked:
        tell_printable(f"warning: {lack}")


def _candidates_json(candidates: "Candidates | None") -> dict[str, object] | None:
    if candidates is None:
        return None
    return asdict(candidates) | {"loaded_at": candidates.loaded_at.isoformat()}


def _replay_lines(entry: "Qualified", candidates: "Candidates | None") -> list[str]:
    if candidates is None or (entry.replay is None and candidates.tried == 1):
        return []
    lines = [
        f"Candidates tried on the frames of {candidates.loaded_at:%Y-%m-%d %H:%M}:"
        f" {candidates.tried}, of which {candidates.failed} failed"
        f" and {candidates.abandoned} did not finish"
    ]
    if replay := entry.replay:
        lines.append(
            f"This one, by replay, is number {replay.candidate}; the bounds allow for one try"
        )
        if replay.relabelled:
            lines.append(f"Relabelled since they were loaded: {', '.join(replay.relabelled)}")
    return lines


def _print_figures(study: "Study") -> None:
    from cell.evaluation.report import bounds, percent
    from cell.qualification.study import CLAIMS, more_parts_for

    rates = {
        "Misses": study.misses,
        "False rejects": study.false_rejects,
        "Good parts held": study.good_held,
        "Same verdict in every run": study.repeated,
        **{f"Detected, {name}": rate for name, rate in study.detection_by_size().items()},
        **{f"Detected, {name}": rate for name, rate in study.detection_by_kind().items()},
    }
    print(f"{'':28}{'Parts':>10}{'Share':>9}   95% bounds")
    for name, rate in rates.items():
        parts = f"{rate.count} of {rate.total}"
        print(printable(f"{name:28}{parts:>10}{percent(rate.share):>9}   {bounds(rate)}"))
    kappa = "undefined: every verdict is the same" if study.kappa is None else f"{study.kappa:.2f}"
    if study.kappa_bounds:
        kappa += " (95% bounds {:.2f} to {:.2f})".format(*study.kappa_bounds)
    print(f"Fleiss' kappa: {kappa}")
    print(f"{'To claim at most':28}" + "".join(f"{claim:>7.0%}" for claim in CLAIMS))
    for name, rate in (
        ("misses, add defective", study.misses),
        ("false rejects, add good", study.false_rejects),
    ):
        print(f"  {name:26}" + "".join(f"{more_parts_for(rate, claim):>7}" for claim in CLAIMS))

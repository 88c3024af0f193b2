"""`cell qualify` and `cell reference`: running known parts."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cell.cli.options import ConfigOption, JsonOption, RecipeOption, SetOption
from cell.cli.output import refuse, tell

if TYPE_CHECKING:
    from cell.daemon.trial import Trial
    from cell.qualification.study import Study
    from cell.records.reader import Records


def qualify(
    parts_file: Annotated[
        Path, typer.Argument(metavar="PARTS", help="A CSV file: part, label and size_mm.")
    ],
    config: ConfigOption,
    recipe_name: RecipeOption = None,
    models: Annotated[
        Path | None, typer.Option(metavar="BUNDLE", help="A candidate, to be activated later.")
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
    from cell.cli import trials
    from cell.cli.review import system_account
    from cell.cli.step_report import conclude, require_writable
    from cell.cli.verdict_text import printable
    from cell.daemon.storage import local_time
    from cell.daemon.trial import Trial, camera_of
    from cell.daemon.trial_daemon import open_trials
    from cell.qualification.drift import qualified_ranges
    from cell.qualification.fingerprint import fingerprint_of, hash_of
    from cell.qualification.known_parts import read_known_parts
    from cell.qualification.ledger import Qualified
    from cell.qualification.picture import tiles_of
    from cell.qualification.study import Study, missed_parts, running_order
    from cell.qualification.unseen import require_unseen
    from cell.reports.criteria import Report

    require_writable(picture)
    with trials.refusing_bad_input():
        configuration, recipe = trials.chosen_recipe(config, overrides, recipe_name)
        settings, wanted = configuration.settings, recipe.qualification.criteria
        parts = read_known_parts(parts_file)
        defective = sum(part.defect is not None for part in parts)
        if min(defective, len(parts) - defective) < wanted.min_parts:
            refuse(
                f"{parts_file} lists {len(parts) - defective} good and {defective} defective parts."
                f" The recipe's criteria.min_parts asks for {wanted.min_parts} of each"
            )
        bundle = trials.bundle_of(configuration, recipe, models)
        unnamed = require_unseen(parts, bundle.manifest, unseen)
        fingerprint = fingerprint_of(
            recipe, configuration.calibration, bundle.sha256, settings.camera
        )
        order = running_order(parts, wanted.runs)
        with trials.cell_to_ourselves(settings) as ledger, open_trials(settings) as store:
            # Stopping and starting again goes on with the same runs, so none can be thrown away.
            earlier = [each.id for each in ledger.history(recipe.name).qualifications]
            tag = hash_of([recipe.name, fingerprint, order, earlier, settings.camera.driver])
            trial = Trial(recipe.name, f"qualification {tag[:12]}", order)
            _resume(trial, store.records)
            tell(
                f"{len(parts)} parts, {wanted.runs} runs each; {len(trial.records)} runs are done."
            )
            try:
                trials.run_trial(trials.judging(configuration, recipe, bundle), store, trial)
            finally:
                # One miss settles it, however the list is changed before the next attempt.
                if not trial.done and (missed := missed_parts(parts, trial.records)):
                    failure = Qualified(
                        recipe=recipe.name,
                        fingerprint=dict(fingerprint),
                        passed=False,
                        problems=[f"Defective parts that passed: {', '.join(missed)}"],
                        camera=camera_of(trial.records),
                        runs=[record.id for record in trial.records],
                        figures={"misses": {"count": len(missed)}},
                        ranges={},
                    )
                    ledger.append(failure, system_account(), local_time())
                    tell(printable(f"It is recorded as failed. {failure.problems[0]}"))
            study = Study(parts, trial.records)
            criteria, good = study.criteria(wanted), {each.part.part_id for each in study.good}
            entry = Qualified(
                recipe=recipe.name,
                fingerprint=dict(fingerprint),
                passed=all(each.met for each in criteria),
                problems=[str(each) for each in criteria if not each.met],
                camera=camera_of(trial.records),
                runs=[record.id for record in trial.records],
                figures=study.figures() | {"training_parts_vouched_for": unnamed},
                ranges=qualified_ranges(r for r in trial.records if r.part_id in good),
            )
            ledger.append(entry, system_account(), local_time())
            report = Report({}, criteria, tiles_of(study))
        if not as_json:
            _print_figures(study)
        simulated = any(record.simulated for record in trial.records)
        fields = entry.model_dump(mode="json", include={"recipe", "fingerprint", "ranges", "runs"})
        fields |= entry.figures | {"simulated": simulated}
        title = f"Qualification of {recipe.name}" + " (simulated)" * simulated
        conclude(title, report, picture, fields, as_json)


def reference(
    config: ConfigOption,
    recipe_name: RecipeOption = None,
    picture: Annotated[Path, typer.Option(metavar="PNG")] = Path("reference-check.png"),
    overrides: SetOption = None,
    as_json: JsonOption = False,
) -> None:
    """Check the recipe's reference parts, with the daemon stopped. A running one asks by itself."""
    from cell.cli import trials
    from cell.cli.results import print_records
    from cell.cli.review import system_account
    from cell.cli.step_report import conclude, require_writable
    from cell.daemon.storage import local_time
    from cell.daemon.trial_daemon import open_trials
    from cell.qualification.fingerprint import fingerprint_of
    from cell.qualification.picture import record_tile
    from cell.qualification.reference import judge_check, reference_trial
    from cell.reports.criteria import Criterion, Report

    require_writable(picture)
    with trials.refusing_bad_input():
        configuration, recipe = trials.chosen_recipe(config, overrides, recipe_name)
        settings, trial = configuration.settings, reference_trial(recipe)
        if trial.done:
            refuse(f"recipe {recipe.name} lists no qualification.reference_parts")
        bundle = trials.bundle_of(configuration, recipe, None)
        fingerprint = fingerprint_of(
            recipe, configuration.calibration, bundle.sha256, settings.camera
        )
        with trials.cell_to_ourselves(settings) as ledger, open_trials(settings) as store:
            trials.run_trial(trials.judging(configuration, recipe, bundle), store, trial)
            check = judge_check(recipe, fingerprint, trial.records)
            ledger.append(check, system_account(), local_time())
            suspects = [] if check.passed else list(ledger.suspects(recipe.name))
        if not check.passed and not as_json:
            print(f"{len(suspects)} parts were released since the last good check.")
            if suspects:
                print_records(suspects, as_json=False)
        remedy = f"{'; '.join(check.problems)}. Find the cause, and inspect the suspects again"
        wrong = Criterion("Reference parts judged wrongly", len(check.problems), "", remedy, most=0)
        report = Report({}, [wrong], [record_tile(record) for record in trial.records])
        listed = [{"id": record.id, "part_id": record.part_id} for record in suspects]
        fields = {"recipe": recipe.name, "runs": check.runs, "suspects": listed}
        conclude(f"Reference check of {recipe.name}", report, picture, fields, as_json)


def _resume(trial: "Trial", records: "Records") -> None:
    with records.database.reading() as sql:
        rows = sql.execute("SELECT inspection_id FROM starts WHERE source = ?", [trial.name])
        ids = [id_ for (id_,) in rows]
    for record in records.load(ids):
        trial.take(record)


def _print_figures(study: "Study") -> None:
    from cell.cli.verdict_text import printable
    from cell.evaluation.figures import bounds, percent
    from cell.qualification.statistics import more_parts_for
    from cell.qualification.study import CLAIMS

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

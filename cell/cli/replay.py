"""`cell replay`: what a candidate recipe or bundle would have said of stored parts."""

from contextlib import nullcontext, suppress
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cell.cli import searching
from cell.cli.options import DEFAULT_DATA_DIR, DataDirOption, JsonOption
from cell.cli.output import BAD_INPUT, print_json, printable, refuse, refusing_bad_input, tell

if TYPE_CHECKING:
    from cell.configuration.inspected import InspectedSurface
    from cell.evaluation.offline import CandidateReplay
    from cell.records.record import Outcome, Record

_SHADOWED_PARTS = 20


def replay(
    data_dir: DataDirOption = DEFAULT_DATA_DIR,
    recipe: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A candidate recipe, with its models.")
    ] = None,
    models: Annotated[Path | None, typer.Option(metavar="BUNDLE", help="Candidate models.")] = None,
    stored_models: Annotated[
        bool, typer.Option("--stored-models", help="Try the recipe with each part's own models.")
    ] = False,
    stored_recipe: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Only its parts. By default, the candidate's name."),
    ] = None,
    part: searching.PartOption = None,
    since: searching.SinceOption = None,
    until: searching.UntilOption = None,
    verdict: searching.VerdictOption = None,
    kind: searching.KindOption = None,
    last: searching.LastOption = None,
    show_all: Annotated[bool, typer.Option("--all", help="List unchanged parts too.")] = False,
    shadow: Annotated[
        bool,
        typer.Option(
            "--shadow",
            help=f"Beside a running cell: its latest {_SHADOWED_PARTS} parts, at low priority.",
        ),
    ] = False,
    follow: Annotated[
        bool, typer.Option("--follow", help="In shadow, and on with each new part until Ctrl-C.")
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Judge stored parts with a candidate recipe or bundle, and list the verdicts that flip."""
    from cell.configuration.documents import load_document
    from cell.configuration.inspected import inspected_surface
    from cell.configuration.recipe import Recipe
    from cell.evaluation.offline import CandidateReplay
    from cell.records.reader import Records

    if models and stored_models:
        refuse("give either --models or --stored-models")
    shadow |= follow
    with refusing_bad_input(), Records.open(data_dir) as records:
        candidate = load_document(recipe, Recipe) if recipe else None
        name = stored_recipe or (candidate.name if candidate else None)
        search = searching.parse_search(records, part, since, until, verdict, kind, name)
        replayed = CandidateReplay(candidate, models, stored_models, shadow)
        inspected = inspected_surface(candidate) if candidate else None
        if shadow:
            found = replayed.latest(records, search, last or _SHADOWED_PARTS, lambda: follow)
        else:
            found = records.search(search, newest_first=last is not None, limit=last)
        outcomes = replayed.run(records, found, lambda text: tell(printable(f"error: {text}")))
        with suppress(KeyboardInterrupt) if follow else nullcontext():
            for record, outcome in outcomes:
                if show_all or outcome.verdict is not record.verdict:
                    _print(record, outcome, inspected or record.inspected, as_json)
    _summarise(replayed)
    if not replayed.complete:
        raise typer.Exit(BAD_INPUT)


def _print(
    record: "Record", outcome: "Outcome", inspected: "InspectedSurface", as_json: bool
) -> None:
    from cell.inspection.judgement import RULES_VERSION, Verdict
    from cell.records.record import review_to_json
    from cell.records.wording import decided_by, explanation, share_text

    if as_json:
        print_json(
            {
                "id": record.id,
                "part_id": record.part_id,
                "path": str(record.path),
                "simulated": record.simulated,
                "stored_verdict": record.verdict,
                "stored_score": record.outcome.score,
                "stored_rules_version": record.rules_version,
                "rules_version": RULES_VERSION,
                "review": record.review and review_to_json(record.review),
                "verdict": outcome.verdict,
                "score": outcome.score,
                "reason": outcome.reason,
                "defects": [asdict(defect) for defect in outcome.defects],
                "paint": outcome.paint_json(),
                **inspected.to_json(),
            }
        )
        return
    is_released = outcome.verdict is Verdict.OK and record.verdict is not Verdict.OK
    notes = [
        record.part_id,
        f"[{record.provenance}]" if record.simulated else None,
        share_text(inspected, outcome.verdict),
        explanation(outcome),
        f"was: {explanation(record.outcome)}" if is_released else None,
        decided_by(record),
        f"stored under rules {record.rules_version}"
        if record.rules_version != RULES_VERSION
        else None,
    ]
    change = f"{record.verdict:6} -> {outcome.verdict:6}"
    print(printable(f"{record.id:>7}  {change}  {'; '.join(filter(None, notes))}"), flush=True)


def _summarise(replayed: "CandidateReplay") -> None:
    from cell.inspection.judgement import RULES_VERSION, Verdict

    if replayed.compared:
        tell(f"{sum(replayed.flips.values())} of {replayed.compared.total()} verdicts would flip")
    else:
        tell("error: no stored part could be compared")
    for (old, new), count in replayed.flips.items():
        warning = ": would now be released, so look at each" if new is Verdict.OK else ""
        tell(f"  {count} {old} -> {new}{warning}")
    for why, count in replayed.left_out.items():
        tell(f"Left out: {count} that {why}")
    for version, count in sorted(replayed.other_rules.items()):
        tell(
            f"Judged by other rules: {count} stored under version {version} of the judging rules,"
            f" which are now at version {RULES_VERSION}"
        )

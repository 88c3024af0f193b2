"""The work of `cell replay`. A part that could not be compared never counts as unchanged."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import asdict

from cell.cli.inspect_batch import Judge
from cell.cli.output import print_json, tell
from cell.cli.verdict_text import decided_by, explanation, printable, share_text
from cell.configuration.inspected import InspectedSurface, inspected_surface
from cell.configuration.recipe import Recipe
from cell.inspection.judgement import RULES_VERSION, Verdict
from cell.records.errors import StorageError
from cell.records.outcome import Outcome
from cell.records.reader import Records
from cell.records.record import Record, review_to_json
from cell.records.replay import StoredInspection, UnfitRecipe
from models.runtime.bundle import BundleError


def replay_all(
    records: Records,
    found: Iterable[Record],
    candidate: Recipe | None,
    judge: Judge,
    show_all: bool,
    as_json: bool,
) -> bool:
    """False if a part was damaged or did not suit the candidate, or if none was compared."""
    compared: Counter[tuple[Verdict, Verdict]] = Counter()
    left_out: Counter[str] = Counter()
    other_rules: Counter[int] = Counter()
    failed = 0
    inspected = inspected_surface(candidate) if candidate else None
    for record in found:
        if record.outcome.interrupted:
            left_out["were interrupted"] += 1
        elif record.frames_removed_at and not record.archived_to:
            left_out["have no frames any more"] += 1
        else:
            try:
                stored = StoredInspection.load(records, record)
                stored = stored.with_recipe(candidate) if candidate else stored
                outcome = stored.replay(judge.inspector).outcome
            except (BundleError, StorageError, UnfitRecipe) as error:
                tell(printable(f"error: inspection {record.id}: {error}"))
                failed += 1
                continue
            compared[record.verdict, outcome.verdict] += 1
            if record.rules_version != RULES_VERSION:
                other_rules[record.rules_version] += 1
            if show_all or outcome.verdict is not record.verdict:
                _print(record, outcome, inspected or record.inspected, as_json)
    _summarise(compared, left_out + Counter({"could not be replayed": failed}))
    for version, count in sorted(other_rules.items()):
        tell(
            f"Judged by other rules: {count} stored under version {version} of the judging rules,"
            f" which are now at version {RULES_VERSION}"
        )
    return bool(compared) and not failed


def _print(record: Record, outcome: Outcome, inspected: InspectedSurface, as_json: bool) -> None:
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


def _summarise(compared: Counter[tuple[Verdict, Verdict]], left_out: Counter[str]) -> None:
    flips = {(old, new): count for (old, new), count in compared.items() if old is not new}
    if compared:
        tell(f"{sum(flips.values())} of {compared.total()} verdicts would flip")
    else:
        tell("error: no stored part could be compared")
    for (old, new), count in sorted(flips.items()):
        warning = ": would now be released, so look at each" if new is Verdict.OK else ""
        tell(f"  {count} {old} -> {new}{warning}")
    for why, count in left_out.items():
        tell(f"Left out: {count} that {why}")

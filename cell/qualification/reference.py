"""The check of a recipe's reference parts."""

from collections.abc import Sequence

from cell.configuration.recipe import Recipe
from cell.daemon.trial import Trial, camera_of
from cell.qualification.fingerprint import Fingerprint
from cell.qualification.ledger import Checked
from cell.qualification.permit import reference_verdicts
from cell.records.record import Record

_MISLOADINGS = 2


def reference_trial(recipe: Recipe) -> Trial:
    """It ends at the first wrong verdict, which a stop or a restart could otherwise lose."""
    wanted = reference_verdicts(recipe)

    def is_wrong(record: Record) -> bool:
        return record.judged.value != wanted[record.part_id]

    return Trial(recipe.name, "reference check", list(wanted), _MISLOADINGS, is_wrong)


def judge_check(recipe: Recipe, fingerprint: Fingerprint, records: Sequence[Record]) -> Checked:
    wanted = reference_verdicts(recipe)
    given = {record.part_id: record.judged.value for record in records}
    problems = [
        f"{part_id} was {given[part_id]}, not {verdict}"
        for part_id, verdict in wanted.items()
        if given.get(part_id, verdict) != verdict
    ]
    return Checked(
        recipe=recipe.name,
        fingerprint=dict(fingerprint),
        passed=given == wanted,
        problems=problems,
        camera=camera_of(records),
        runs=[record.id for record in records],
        reference_parts=wanted,
    )

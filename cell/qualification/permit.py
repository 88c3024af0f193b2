"""Whether a recipe may run production now. No I/O, and no clock of its own."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from cell.configuration.production import Shift
from cell.configuration.recipe import Recipe
from cell.control.provenance import vouches_for
from cell.qualification.fingerprint import RULES, Fingerprint, changes
from cell.qualification.ledger import History, Override, Qualified
from cell.qualification.replay_rules import frames_for
from cell.records.shifts import shift_at
from drivers.device import Provenance


@dataclass(frozen=True)
class Permit:
    qualification: Qualified | None
    """The one that holds."""
    unqualified: str | None
    unchecked: str | None
    override: Override | None
    """The one in force."""
    replayable: bool
    """Whether stored frames could qualify this setup."""

    @property
    def qualify_command(self) -> str:
        return "cell qualify" + " --replay" * self.replayable

    @property
    def refusal(self) -> str | None:
        return None if self.override else self.unqualified or self.unchecked


def reference_verdicts(recipe: Recipe) -> dict[str, str]:
    return {part.part_id: part.verdict for part in recipe.qualification.reference_parts}


def permit_of(
    recipe: Recipe,
    fingerprint: Fingerprint,
    history: History,
    camera: Provenance | None,
    shifts: Sequence[Shift],
    now: datetime,
) -> Permit:
    """`camera` is None where nobody has asked it."""
    counting = [each for each in history.qualifications if vouches_for(each.camera, camera)]
    latest = deciding(counting, fingerprint)
    why = None
    if latest and not latest.passed:
        why = f"failed its qualification ({latest.problems[0]})"
    elif latest is None and (passed := next((each for each in counting if each.passed), None)):
        why = _why_lost(passed.fingerprint, fingerprint)
    elif latest is None:
        only_rehearsed = history.qualifications and not counting
        why = "is not qualified" + (" with a real camera" if only_rehearsed else "")
    failures = [each.id for each in (latest, history.check) if each and not each.passed]
    frames = frames_for(history, fingerprint)
    return Permit(
        None if why else latest,
        why and f"Recipe {recipe.name} {why}",
        _unchecked(recipe, fingerprint, history, camera, shifts, now),
        _in_force(history.override, fingerprint, max(failures, default=0), now),
        frames in counting and (latest is None or latest.passed),
    )


def deciding(qualifications: Sequence[Qualified], fingerprint: Fingerprint) -> Qualified | None:
    """The latest of this setup, except that only loading the parts can overturn a failure."""
    latest = None
    for each in qualifications:
        if _speaks_for(each, fingerprint):
            if not each.passed:
                return each
            latest = latest or each
            if each.replay is None:
                break
    return latest


def _why_lost(before: Fingerprint, now: Fingerprint) -> str:
    if RULES in (changed := changes(before, now)):
        return (
            f"was qualified under version {before.get(RULES, 1)} of the judging rules, and this"
            f" release has version {now[RULES]}, so it must be qualified again"
        )
    return f"lost its qualification when its {' and '.join(changed)} changed"


def _speaks_for(qualification: Qualified, fingerprint: Fingerprint) -> bool:
    """A miss fails under any criteria."""
    changed = changes(qualification.fingerprint, fingerprint)
    return not changed or (changed == ["criteria"] and qualification.missed)


def _unchecked(
    recipe: Recipe,
    fingerprint: Fingerprint,
    history: History,
    camera: Provenance | None,
    shifts: Sequence[Shift],
    now: datetime,
) -> str | None:
    check, wanted = history.check, reference_verdicts(recipe)
    qualified_id = max((each.id for each in history.loaded if each.passed), default=0)
    # Deleting the reference parts from the recipe does not undo their failure, nor do old frames.
    if check and not check.passed and (wanted or check.id > qualified_id):
        return f"The reference check failed ({check.problems[0]})"
    if not wanted:
        return None
    if check and check.time and vouches_for(check.camera, camera):
        shift = shift_at(shifts, now)
        same = (check.fingerprint, check.reference_parts) == (fingerprint, wanted)
        if same and shift.since <= check.time < shift.until:
            return None
    return "The reference check of this shift is due"


def _in_force(
    override: Override | None, fingerprint: Fingerprint, failure_id: int, now: datetime
) -> Override | None:
    """It covers what its author could know: no later change, and no later failure."""
    if override is None or override.time is None or override.until is None:
        return None
    informed = override.fingerprint == fingerprint and override.id > failure_id
    return override if informed and override.time <= now < override.until else None

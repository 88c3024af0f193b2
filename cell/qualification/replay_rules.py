"""Which stored frames may qualify a candidate, with which labels, and what was tried. No I/O."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime

from cell.control.provenance import vouches_for
from cell.qualification.fingerprint import Fingerprint, hash_of, optical_changes
from cell.qualification.known_parts import KnownPart
from cell.qualification.ledger import History, Qualified, ReplayBegun
from cell.qualification.study import Study
from cell.records.record import Record
from drivers.device import Provenance
from models.data.entries import listing
from models.data.images import DataError

_BY_LABEL = ("misses", "false_rejects", "good_held")


@dataclass(frozen=True)
class Candidates:
    """The setups that met one set of frames, with the one that they were taken for."""

    frames_of: int
    loaded_at: datetime
    tried: int
    failed: int
    abandoned: int
    """Or still being replayed."""


def frame_sets(history: History) -> list[Qualified]:
    """Newest first, whether they passed or not. A rehearsal never displaces real frames."""
    finished = [each for each in history.loaded if each.finished]
    return [each for each in finished if vouches_for(each.camera, Provenance.REAL)] or finished


def frames_for(history: History, *fingerprints: Fingerprint) -> Qualified | None:
    """Always the latest with the optics of any of these, so that nobody can pick kinder frames."""
    for each in frame_sets(history):
        if any(not optical_changes(each.fingerprint, now) for now in fingerprints):
            return each
    return None


def results_on(frames_of: int, history: History) -> list[Qualified]:
    """Newest first, so the one that took the frames is last."""
    return [each for each in history.qualifications if each.frames_of == frames_of]


def candidates_on(frames_of: int, history: History, begun: Iterable[ReplayBegun]) -> Candidates:
    results = results_on(frames_of, history)
    ended = {hash_of(each.fingerprint) for each in results}
    failed = {hash_of(each.fingerprint) for each in results if not each.passed}
    tried = ended | {hash_of(each.fingerprint) for each in begun if each.frames_of == frames_of}
    loaded_at = results[-1].time
    assert loaded_at is not None
    return Candidates(frames_of, loaded_at, len(tried), len(failed), len(tried - ended))


def limits_code(fingerprint: Fingerprint) -> str:
    """What confirms a label. The word keeps a spreadsheet from making a number of it."""
    return f"limits-{fingerprint['limits'][:6]}"


def as_loaded(parts: Sequence[KnownPart], runs: Sequence[Record]) -> list[KnownPart]:
    """With their IDs spelt as stored. Raises DataError unless they are those parts, and all."""
    loaded = {run.part_id.casefold(): run.part_id for run in runs}
    listed = {part.part_id.casefold(): part.part_id for part in parts}
    problems = [
        *listing("Loaded, but not listed", [loaded[key] for key in loaded if key not in listed]),
        *listing("Listed, but not loaded", [listed[key] for key in listed if key not in loaded]),
    ]
    if problems:
        raise DataError(
            "\n  ".join(["A replay judges the very parts that were loaded.", *problems])
        )
    return [replace(part, part_id=loaded[part.part_id.casefold()]) for part in parts]


def require_labels(
    parts: Sequence[KnownPart],
    fingerprint: Fingerprint,
    results: Sequence[Qualified],
    runs: Sequence[Record],
) -> None:
    """Raises DataError. New limits need every label confirmed, and only they may change one.

    `results` are those on the frames of these `runs`.
    """
    alike = [each for each in results if each.fingerprint["limits"] == fingerprint["limits"]]
    if not alike:
        code = limits_code(fingerprint)
        lacking = [part.part_id for part in parts if part.confirmed != code]
        for listed in listing("Not confirmed", lacking):
            raise DataError(
                "Under new limits a good part may be defective, or the reverse. Look at each part"
                f" again, correct its label, and write {code} beside it in a column named"
                f" confirmed.\n  {listed}"
            )
    elif alike[0].parts:
        for listed in listing("Labelled otherwise before", relabelled(parts, alike[0])):
            raise DataError(
                "Under the same limits a part keeps its label. If it was wrong, load the parts"
                f" again, without --replay.\n  {listed}"
            )
    else:
        # The labels were not recorded, but with the stored verdicts they must give its figures.
        figures = Study(parts, runs).figures()
        if any(_counts(figures[key]) != _counts(alike[0].figures[key]) for key in _BY_LABEL):
            raise DataError(
                "These labels do not give the figures that were recorded when the parts were"
                " loaded. Use the list that they were qualified with"
            )


def relabelled(parts: Sequence[KnownPart], before: Qualified) -> list[str]:
    """Those that went from good to defective, or back."""
    was_good = {part.part_id: not part.defect for part in before.parts}
    return [part.part_id for part in parts if was_good.get(part.part_id) == bool(part.defect)]


def _counts(rate: object) -> object:
    return isinstance(rate, dict) and (rate["count"], rate["total"])

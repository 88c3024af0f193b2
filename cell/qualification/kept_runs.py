"""The runs that qualifications rest on: sparing their frames, and finding them as they were."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from cell.qualification.fingerprint import RULES, Fingerprint, changes, fingerprint_of, hash_of
from cell.qualification.ledger import History, Ledger, Qualified
from cell.qualification.replay_rules import frame_sets, frames_for
from cell.records import names
from cell.records.errors import StorageError
from cell.records.reader import Records, Search
from cell.records.record import Record
from cell.records.replay import StoredInspection
from cell.records.verification import frame_problems

BATCH_PREFIX = "qualification "
LOAD_AGAIN = "To load the parts, stop the daemon and run `cell qualify` without --replay"
RECOVER = f"Copy what is lost from a backup, or take new frames. {LOAD_AGAIN}"

_NOT_STORED_WITH_PARTS = {"camera settings", RULES}


def runs_to_keep(data_dir: Path, trials: Records) -> set[int]:
    """From the records alone, so that a command with other settings spares the same ones."""
    kept: set[int] = set()
    with Records.open(data_dir) as production:
        for recipe in names.recipes(trials):
            history = Ledger(production).history(recipe)
            passed = _not_superseded(history, production, recipe)
            next_replayed = [frames_for(history, each.fingerprint) for each in passed]
            for each in filter(None, [*passed, *next_replayed, *frame_sets(history)[:1]]):
                kept.update(each.runs)
            last_id = max((id_ for each in history.loaded for id_ in each.runs), default=0)
            kept.update(trials.ids_from_sources(BATCH_PREFIX, recipe, last_id))  # Unfinished.
    return kept


def _not_superseded(history: History, production: Records, recipe: str) -> list[Qualified]:
    """Those that passed, from the first for the latest part's setup on. Without one, all."""
    passed = [each for each in history.qualifications if each.passed]
    for record in production.search(Search(recipe=recipe), newest_first=True, limit=1):
        produced = _fingerprint_of(production, record)
        counting = {each.id for each in frame_sets(history)}
        its_own = [
            each.id for each in passed if each.frames_of in counting and _is_of(each, produced)
        ]
        return [each for each in passed if each.id >= min(its_own, default=0)]
    return passed


def _fingerprint_of(records: Records, record: Record) -> Fingerprint:
    setup = StoredInspection.load(records, record).setup
    return fingerprint_of(setup.recipe, setup.calibration, setup.bundle_sha256)


def _is_of(qualification: Qualified, stored: Fingerprint) -> bool:
    return set(changes(qualification.fingerprint, stored)) <= _NOT_STORED_WITH_PARTS


def frames_sha256(trials: Records, runs: Sequence[Record]) -> str:
    """Ties runs to production's chain of hashes, since the trials have a chain of their own."""
    return hash_of([[run.uid, trials.capture_hashes(run)] for run in runs])


def verified_runs(trials: Records, qualification: Qualified) -> list[Record]:
    """Reads every frame. Raises StorageError if any is missing, or not what was stored."""
    runs = trials.load(qualification.runs)
    if problems := list(_problems(trials, qualification, runs)):
        more = f", and {len(problems) - 1} more" * (len(problems) > 1)
        raise StorageError(
            f"The qualification of {qualification.time:%Y-%m-%d %H:%M} cannot be replayed:"
            f" {problems[0]}{more}",
            RECOVER,
        )
    return runs


def _problems(trials: Records, qualification: Qualified, runs: Sequence[Record]) -> Iterator[str]:
    if lost := sorted(set(qualification.runs) - {run.id for run in runs}):
        yield from (f"run {id_} is missing from {trials.data_dir}" for id_ in lost)
    elif altered := [run.id for run in runs if run.altered]:
        yield from (f"run {id_} was altered after it was stored" for id_ in altered)
    elif not _are_its_own(trials, qualification, runs):
        yield f"{trials.data_dir} holds other runs under its numbers"
    else:
        for run in runs:
            if run.frames_removed_at and not run.archived_to:
                yield f"the frames of run {run.id} were removed on {run.frames_removed_at:%Y-%m-%d}"
            else:
                yield from frame_problems(trials, run)


def _are_its_own(trials: Records, qualification: Qualified, runs: Sequence[Record]) -> bool:
    if qualification.frames_sha256:
        return qualification.frames_sha256 == frames_sha256(trials, runs)
    # A batch's name is a hash of its setup and its parts, so one run answers for all.
    source, *others = {run.source or "" for run in runs}
    cameras = {run.devices["camera"]["provenance"] for run in runs}
    return (
        source.startswith(BATCH_PREFIX)
        and not others
        and qualification.camera in cameras
        and _is_of(qualification, _fingerprint_of(trials, runs[0]))
    )

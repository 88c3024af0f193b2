"""What decides whether a recipe may produce: qualifying, checking, overriding and activating.

Each takes a configuration that was loaded without bundles, and raises RequestError if it refuses.
The first two need the devices. The others work beside a running daemon.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import timedelta
from pathlib import Path

from cell.configuration.documents import SettingError
from cell.configuration.recipe import Recipe
from cell.configuration.settings import Settings
from cell.control.policy import Batch
from cell.daemon.batches import BatchHost, cell_to_ourselves, run_batch
from cell.daemon.configuration import Configuration, RequestError
from cell.daemon.storage import Sweeper, open_store
from cell.line.defect_codes import load_defect_codes
from cell.qualification.drift import drift_of
from cell.qualification.fingerprint import hash_of, limits_of
from cell.qualification.gate import judge_check, reference_batch
from cell.qualification.kept_runs import BATCH_PREFIX, frames_sha256
from cell.qualification.known_parts import KnownPart, read_known_parts, require_unseen
from cell.qualification.ledger import Checked, Ledger, Override, Qualified, ReplayBegun
from cell.qualification.permit import Permit
from cell.qualification.picture import record_tile, tiles_of
from cell.qualification.replay_rules import Candidates, candidates_on
from cell.qualification.study import Study, failure_by_miss, lack_of_parts, running_order
from cell.records.audit import write_audit
from cell.records.database import has_database, local_time
from cell.records.purpose import TRIALS, Purpose, require_purpose
from cell.records.reader import Records
from cell.records.record import Record
from cell.records.store import Store
from cell.reports.criteria import Criterion, StepReport
from models.runtime.bundle import Bundle

_MAX_OVERRIDE_HOURS = 24
_MAX_REASON_CHARS = 500
_LIMITS_ACTIVATED = "limits_activated"


@dataclass(frozen=True)
class QualificationStatus:
    bundle_sha256: str
    permit: Permit
    check: Checked | None
    """The latest."""
    drift: list[str]
    candidates: Candidates | None
    """On the frames of the qualification that holds."""


@dataclass(frozen=True)
class BundleChange:
    details: dict[str, str | None]
    """As the audit trail has them: `recipe`, `from`, `to` and `limits`."""
    bundle_sha256: str
    unqualified: str | None
    unchecked: str | None


class LoadedQualification:
    """Known parts that are loaded and run, whichever daemon runs them. Blocking."""

    def __init__(
        self,
        configuration: Configuration,
        recipe: Recipe,
        parts: Sequence[KnownPart],
        candidate: Path | None = None,
        vouched_unseen: bool = False,
    ) -> None:
        """Raises RequestError, DataError or BundleError now, before anyone has loaded a part."""
        self._recipe, self._parts, self._wanted = recipe, parts, recipe.qualification.criteria
        self._camera_driver = configuration.settings.camera.driver
        if lack := lack_of_parts(parts, self._wanted):
            raise RequestError(lack)
        self.bundle = configuration.open_bundle(recipe, candidate)
        self._unnamed = require_unseen(parts, self.bundle.manifest, vouched_unseen)
        self._fingerprint = configuration.fingerprint(recipe, self.bundle)

    def batch(self, ledger: Ledger, trials: Records) -> Batch:
        """Stopping and starting again goes on with the same runs, so none can be thrown away."""
        name, order = self._recipe.name, running_order(self._parts, self._wanted.runs)
        earlier = [each.id for each in ledger.history(name).loaded]
        tag = hash_of([name, self._fingerprint, order, earlier, self._camera_driver])
        batch = Batch(Purpose.QUALIFICATION, name, BATCH_PREFIX + tag[:12], order)
        for record in trials.from_source(batch.name):
            batch.take(record)
        return batch

    def record(self, ledger: Ledger, trials: Records, batch: Batch, actor: str) -> Qualified | None:
        """Call however the batch has ended. An unfinished one is recorded only after a miss."""
        entry: Qualified | None
        if batch.done:
            study = Study(self._parts, batch.records)
            entry = study.entry(self._wanted, batch, self._fingerprint, self._unnamed)
            entry = entry.model_copy(update={"frames_sha256": frames_sha256(trials, batch.records)})
        else:
            entry = failure_by_miss(self._parts, batch, self._fingerprint)
        if entry:
            ledger.append(entry, actor, local_time())
        return entry


def qualify(
    configuration: Configuration,
    recipe: Recipe,
    parts_file: Path,
    actor: str,
    host: BatchHost,
    candidate: Path | None = None,
    vouched_unseen: bool = False,
) -> tuple[Qualified, Study, StepReport]:
    """Runs each known part several times, and records the result."""
    parts, wanted = read_known_parts(parts_file), recipe.qualification.criteria
    qualification = LoadedQualification(configuration, recipe, parts, candidate, vouched_unseen)
    configuration = replace(configuration, bundles={recipe.name: qualification.bundle})
    with _cell_and_store(configuration.settings, Purpose.QUALIFICATION) as (ledger, store):
        batch = qualification.batch(ledger, store.records)
        host.tell(
            f"{len(parts)} parts, {wanted.runs} runs each; {len(batch.records)} runs are done."
        )
        try:
            run_batch(configuration, store, batch, host)
        finally:
            entry = qualification.record(ledger, store.records, batch, actor)
            if entry and not batch.done:
                host.tell(f"It is recorded as failed. {entry.problems[0]}")
        assert entry is not None
        study = Study(parts, batch.records)
        return entry, study, StepReport({}, study.criteria(wanted), tiles_of(study))


def check_reference_parts(
    configuration: Configuration, recipe: Recipe, actor: str, host: BatchHost
) -> tuple[Checked, list[Record], StepReport]:
    """Records the check. The list holds the released parts that its failure puts in doubt."""
    batch = reference_batch(recipe)
    if batch.done:
        raise RequestError(f"recipe {recipe.name} lists no qualification.reference_parts")
    bundle = configuration.open_bundle(recipe)
    with _cell_and_store(configuration.settings, batch.purpose) as (ledger, store):
        run_batch(replace(configuration, bundles={recipe.name: bundle}), store, batch, host)
        check = judge_check(recipe, configuration.fingerprint(recipe, bundle), batch)
        ledger.append(check, actor, local_time())
        suspects = [] if check.passed else list(ledger.suspects(recipe.name))
    remedy = f"{'; '.join(check.problems)}. Find the cause, and inspect the suspects again"
    wrong = Criterion("Reference parts judged wrongly", len(check.problems), "", remedy, most=0)
    return (
        check,
        suspects,
        StepReport({}, [wrong], [record_tile(record) for record in batch.records]),
    )


def status_of(configuration: Configuration, recipe: Recipe) -> QualificationStatus:
    with open_ledger(configuration.settings, writable=False) as ledger:
        bundle, history = configuration.open_bundle(recipe), ledger.history(recipe.name)
        permit = configuration.permit(recipe, bundle, history)
        drift, candidates = [], None
        if held := permit.qualification:
            drift = list(drift_of(ledger.records, held).values())
            begun = ledger.entries(ReplayBegun, recipe.name)
            candidates = candidates_on(held.frames_of, history, begun)
    return QualificationStatus(bundle.sha256, permit, history.check, drift, candidates)


def override(
    configuration: Configuration, recipe: Recipe, reason: str, hours: float | None, actor: str
) -> Override:
    """Allows production without a valid qualification or check. Without `hours`, ends that."""
    if hours is not None and not 0 < hours <= _MAX_OVERRIDE_HOURS:
        raise RequestError(f"--hours must be above 0 and at most {_MAX_OVERRIDE_HOURS}")
    if not 0 < len(reason.strip()) <= _MAX_REASON_CHARS:
        raise RequestError(f"give a reason of 1 to {_MAX_REASON_CHARS} characters")
    bundle, now = configuration.open_bundle(recipe), local_time()
    entry = Override(
        recipe=recipe.name,
        fingerprint=dict(configuration.fingerprint(recipe, bundle)),
        reason=reason.strip().encode(errors="replace").decode(),
        until=now + timedelta(hours=hours) if hours else None,
    )
    with open_ledger(configuration.settings) as ledger:
        ledger.append(entry, actor, now)
    return entry


def activate(
    configuration: Configuration,
    recipe: Recipe,
    folder: Path | None,
    actor: str,
    even_unqualified: bool = False,
) -> BundleChange:
    """Makes a bundle the one that the recipe runs. Without a `folder`, rolls back to the last.

    If it is qualified with the recipe's limits, a running daemon takes those too.
    """
    action = "bundle_activated" if folder else "bundle_rolled_back"
    return _change_over(configuration, recipe, folder, actor, even_unqualified, action)


def activate_limits(
    configuration: Configuration, recipe: Recipe, actor: str, even_unqualified: bool = False
) -> BundleChange:
    """Has a running daemon take the limits and criteria that the recipe's file holds now."""
    folder = configuration.stored_activations().models_of(recipe)
    return _change_over(configuration, recipe, folder, actor, even_unqualified, _LIMITS_ACTIVATED)


def _change_over(
    configuration: Configuration,
    recipe: Recipe,
    folder: Path | None,
    actor: str,
    even_unqualified: bool,
    action: str,
) -> BundleChange:
    settings, of_limits = configuration.settings, action == _LIMITS_ACTIVATED
    activations = configuration.stored_activations()
    with open_ledger(settings) as ledger, activations.changing():
        before = activations.so_far(recipe)
        if folder is None and len(before) < 2:
            raise RequestError(f"recipe {recipe.name} has no earlier bundle to go back to")
        bundle = configuration.open_bundle(recipe, folder or activations.folder_of(before[-2]))
        permit = configuration.permit(recipe, bundle, ledger.history(recipe.name))
        if (lack := permit.unqualified) and folder and not even_unqualified:
            if of_limits:
                raise RequestError(f"{lack}. Run `{permit.qualify_command}` first")
            remedy = f"Run `{permit.qualify_command} --models {folder}` first"
            raise RequestError(f"with this bundle: {lack}. {remedy}")
        _require_runnable(settings, recipe, bundle)
        active = next(reversed(before), None)
        if folder is None:
            after = before[:-1]
        else:
            kept = activations.keep(bundle)
            after = before if kept == active else (*before, kept)
        fingerprint = configuration.fingerprint(recipe, bundle)
        limits = limits_of(fingerprint) if of_limits or not lack else None
        details = {"recipe": recipe.name, "from": active, "to": bundle.sha256, "limits": limits}
        write_audit(ledger.records.database, local_time(), actor, action, details)
        activations.write(recipe, after, limits)
    return BundleChange(details, bundle.sha256, lack, permit.unchecked)


@contextmanager
def open_ledger(settings: Settings, writable: bool = True) -> Iterator[Ledger]:
    """Production's, whether or not its daemon runs."""
    data_dir = settings.storage.data_dir
    require_purpose(data_dir, Purpose.PRODUCTION)
    if not has_database(data_dir):
        open_store(settings, data_dir, Purpose.PRODUCTION).close()
    with Records.open(data_dir, writable=writable) as records:
        yield Ledger(records)


@contextmanager
def _cell_and_store(settings: Settings, purpose: Purpose) -> Iterator[tuple[Ledger, Store]]:
    with (
        cell_to_ourselves(settings) as ledger,
        open_store(settings, settings.storage.data_dir / TRIALS, purpose) as store,
        Sweeper(store),
    ):
        yield ledger, store


def _require_runnable(settings: Settings, recipe: Recipe, bundle: Bundle) -> None:
    """Or else the daemon's next start would fail."""
    # Imported here, so that nothing else loads ONNX Runtime.
    from models.runtime.detector import Detector

    try:
        load_defect_codes(settings.defect_codes, bundle.manifest.kinds)
    except SettingError as error:
        problem = f"recipe {recipe.name} could not report this bundle's defects: {error}"
        raise RequestError(problem) from None
    Detector(bundle, 1, settings.inference.providers)

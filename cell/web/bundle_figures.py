"""What the Models page shows: a recipe's bundles side by side, and its good and known parts."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any, Literal, cast

from pydantic import BaseModel, Field

from cell.commissioning.bundle_library import BundleLibrary, ListedBundle
from cell.commissioning.collection.good_parts import station_good_parts
from cell.configuration.recipe import Criteria, Recipe
from cell.control.provenance import vouches_for
from cell.daemon.batch_runner import BATCH_BEGUN
from cell.daemon.configuration import Configuration
from cell.inspection.compatibility import mismatches
from cell.qualification.fingerprint import fingerprint_of
from cell.qualification.known_parts import KnownPart, typed_known_parts
from cell.qualification.labels import label_sheet
from cell.qualification.ledger import History, Ledger, Qualified, ReplayBegun
from cell.qualification.permit import deciding
from cell.qualification.replay_rules import candidates_on
from cell.records.audit import read_audit
from cell.records.errors import StorageError
from cell.records.purpose import TRIALS
from cell.records.reader import Records
from cell.records.record import Record
from cell.records.setups import NO_BUNDLE
from cell.web.jobs.wording import SIMULATED, for_a_page
from cell.web.messages import Strict
from drivers.device import Provenance
from models.runtime.bundle import REFERENCE, Bundle, BundleError
from models.runtime.manifest import Manifest
from models.training.options import can_train

_DETECTION = "Planted flaws stopped 90% of the time, at 95% confidence"
_RATES = {
    "misses": "Defective parts that passed",
    "false_rejects": "False rejects",
    "good_held": "Good parts held",
    "errors": "Runs in ERROR",
}

Role = Literal["active", "previous", "earlier", "candidate"]


class KnownPartRow(Strict):
    part: str = Field(max_length=1000)
    label: str = Field(max_length=1000, description="`good`, or the defect's kind.")
    size_mm: str = Field(default="", max_length=100)
    confirmed: str = Field(default="", max_length=100, description="The code of new limits.")

    @classmethod
    def of(cls, part: KnownPart) -> "KnownPartRow":
        size_mm = f"{part.size_mm:g}" if part.size_mm else ""
        return cls(part=part.part_id, label=part.defect or "good", size_mm=size_mm)


def known_parts_of(rows: Sequence[KnownPartRow]) -> list[KnownPart]:
    """Raises DataError."""
    return typed_known_parts([(r.part, r.label, r.size_mm, r.confirmed) for r in rows])


class BundleFigures(BaseModel):
    sha256: str
    role: Role = Field(description="A roll-back leads to the previous one.")
    title: str
    unqualified: str | None = Field(description="Why, with the limits in the recipe's file.")
    unfit: str | None = Field(description="Why this cell could not run it.")
    figures: dict[str, dict[str, str]] = Field(description="By heading, then by name.")
    warnings: list[str]
    has_report: bool


class KeptGoodPart(BaseModel):
    id: int
    part_id: str
    time: datetime
    face: str | None = Field(description="One that has a picture.")


class ModelsOverview(BaseModel):
    recipe: str
    can_train: bool = Field(description="Whether this PC has the `train` extra.")
    bundles: list[BundleFigures] = Field(description="Any active one first, then the newest.")
    good_parts: list[KeptGoodPart]
    criteria: Criteria
    known_parts: list[KnownPartRow] = Field(description="As they were listed last.")
    replayable: bool = Field(description="Whether stored frames have the present optics.")
    confirmation: str | None = Field(description="What each part needs, if the limits are new.")


def overview_of(
    configuration: Configuration, recipe: Recipe, records: Records, camera: Provenance | None
) -> ModelsOverview:
    """Blocks."""
    ledger, library = Ledger(records), BundleLibrary(configuration, recipe)
    history = ledger.history(recipe.name)
    begun = list(ledger.entries(ReplayBegun, recipe.name))
    sheet = label_sheet(
        history,
        fingerprint_of(recipe, configuration.calibration, NO_BUNDLE, configuration.settings.camera),
    )
    good_parts = [each.record for each in station_good_parts(configuration, recipe)]
    return ModelsOverview(
        recipe=recipe.name,
        can_train=can_train(),
        bundles=[
            _bundle_figures(configuration, recipe, listed, role, history, begun, camera)
            for listed, role in _with_roles(library)
        ],
        good_parts=[
            KeptGoodPart(
                id=each.id,
                part_id=each.part_id,
                time=each.started_at,
                face=next(iter(each.pictures), None),
            )
            for each in good_parts
        ],
        criteria=recipe.qualification.criteria,
        known_parts=[
            KnownPartRow.of(part)
            for part in _listed_last(records, recipe.name, history, sheet.parts if sheet else ())
        ],
        replayable=sheet is not None,
        confirmation=sheet.code if sheet and sheet.needs_confirming else None,
    )


def _with_roles(library: BundleLibrary) -> list[tuple[ListedBundle, Role]]:
    ran = library.history()[::-1]
    roles: list[Role] = ["active", "previous"] if library.active() else []
    roles += ["earlier"] * len(ran)
    found: dict[str, tuple[ListedBundle, Role]] = {}
    for listed, role in zip(ran, roles, strict=False):
        found.setdefault(listed.sha256, (listed, role))
    candidates: list[tuple[ListedBundle, Role]] = [
        (each, "candidate") for each in library.candidates() if each.sha256 not in found
    ]
    return sorted([*candidates, *found.values()], key=lambda each: each[1] != "active")


def _listed_last(
    records: Records, recipe: str, history: History, replayable: Sequence[KnownPart]
) -> Sequence[KnownPart]:
    """An unfinished run's list comes first, since only that very list resumes it."""
    latest = next(iter(history.qualifications), None)
    for entry in read_audit(records.database, action=BATCH_BEGUN, newest_first=True):
        if latest and entry.id < latest.id:
            break
        if entry.details["recipe"] == recipe and "parts" in entry.details:
            return [KnownPart(**part) for part in entry.details["parts"]]
    return replayable or (latest.parts if latest else ())


def _bundle_figures(
    configuration: Configuration,
    recipe: Recipe,
    listed: ListedBundle,
    role: Role,
    history: History,
    begun: Sequence[ReplayBegun],
    camera: Provenance | None,
) -> BundleFigures:
    origin, manifest = listed.origin, listed.manifest
    data_dir = configuration.settings.storage.data_dir
    bundle = Bundle(listed.folder, listed.sha256, manifest)
    counting = [each for each in history.qualifications if vouches_for(each.camera, camera)]
    result = deciding(counting, configuration.fingerprint(recipe, bundle))
    unqualified = configuration.permit(recipe, bundle, history, camera).unqualified
    if unqualified and role != "active" and result is None:
        # The permit would say which qualification was lost, and this bundle never had it.
        unqualified = "Not qualified with the present limits and optics"
    figures = {
        "Bundle": dict(_making(manifest)),
        _DETECTION: origin.detection if origin else {},
        "Validation, on the parts that set its thresholds": dict(_validation(manifest)),
        "Qualification": dict(_qualification(result, history, begun, data_dir)) if result else {},
    }
    made = origin and f"{origin.how.title()} by {origin.actor}, {origin.time:%Y-%m-%d %H:%M}"
    return BundleFigures(
        sha256=listed.sha256,
        role=role,
        title=made or "Not made at the station",
        unqualified=unqualified,
        unfit=_unfit(configuration, recipe, listed, role, camera),
        figures=figures,
        warnings=[*(origin.warnings if origin else ()), *[SIMULATED] * manifest.simulated_only],
        has_report=listed.report is not None,
    )


def _unfit(
    configuration: Configuration,
    recipe: Recipe,
    listed: ListedBundle,
    role: Role,
    camera: Provenance | None,
) -> str | None:
    """Only the active one's files are read. The others' are when something is asked of them."""
    if listed.manifest.simulated_only and camera is Provenance.REAL:
        return SIMULATED
    if role == "active":
        try:
            configuration.open_bundle(recipe, listed.folder)
        except BundleError as error:
            return for_a_page(error)
    return next(iter(mismatches(recipe, configuration.calibration, listed.manifest)), None)


def _making(manifest: Manifest) -> Iterator[tuple[str, str]]:
    named = len(manifest.reference_parts)
    reference = f"From {named} good parts" if named else "From parts that it does not name"
    yield "Reference", reference if REFERENCE in manifest.files else "None"
    if trained := manifest.provenance:
        parts = trained.training_parts + trained.validation_parts
        yield "Networks", f"{trained.steps:,} steps on {parts:,} parts ({trained.data_name})"
    else:
        yield "Networks", "Imported"
    yield "Kinds", ", ".join(manifest.kinds).replace("_", " ")


def _validation(manifest: Manifest) -> Iterator[tuple[str, str]]:
    if found := manifest.validation:
        if found.defective_parts:
            missed = f"{found.missed_parts} of {found.defective_parts}"
            yield "Defective parts that passed", f"{missed}, up to {found.miss_rate_bound:.1%}"
        yield "Sound samples held", f"{found.blocked_clean_samples} of {found.clean_samples}"


def _qualification(
    result: Qualified, history: History, begun: Sequence[ReplayBegun], data_dir: Path
) -> Iterator[tuple[str, str]]:
    how = "by replay" if result.replay else "at the cell"
    simulated = "" if result.camera is Provenance.REAL else f" ({result.camera})"
    word = "Passed" if result.passed else "Failed"
    yield "Result", f"{word} {how}{simulated}"
    yield "By", f"{result.actor}, {result.time:%Y-%m-%d %H:%M}"
    yield (
        "Parts judged otherwise than labelled",
        "; ".join(_wrong_parts(result, data_dir)) or "None",
    )
    if not result.finished:
        return
    figures = cast(dict[str, Any], result.figures)
    for key, name in _RATES.items():
        rate = figures[key]
        yield name, f"{rate['count']} of {rate['total']}, up to {rate['high']:.0%}"
    yield "Fleiss' kappa", "Undefined" if figures["kappa"] is None else f"{figures['kappa']:.2f}"
    for group in ("detection_by_kind", "detection_by_size"):
        for name, rate in figures[group].items():
            yield f"Detected, {name.replace('_', ' ')}", f"{rate['count']} of {rate['total']}"
    yield "Setups tried on these frames", str(candidates_on(result.frames_of, history, begun).tried)


def _wrong_parts(result: Qualified, data_dir: Path) -> Iterator[str]:
    """Each with the verdicts of all its runs."""
    runs: list[Record] = []
    with suppress(StorageError), Records.open(data_dir / TRIALS) as trials:
        runs = trials.load(result.runs)
    if len(runs) < len(result.runs) or not result.parts:
        yield "Unknown: the runs or their labels are not stored"
        return
    verdicts = result.replay.verdicts if result.replay else [run.judged.value for run in runs]
    by_part = defaultdict(list)
    for run, verdict in zip(runs, verdicts, strict=True):
        by_part[run.part_id].append(verdict)
    for part in result.parts:
        if set(by_part[part.part_id]) - {part.right.value}:
            yield f"{part.part_id} ({part.defect or 'good'}): {', '.join(by_part[part.part_id])}"

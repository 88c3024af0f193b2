"""Jobs that make a candidate bundle: by learning, by training, or from an upload.

Only a job's process imports this, since it loads ONNX Runtime.
"""

import time
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Literal, cast

from cell.commissioning.bundle_library import BUNDLE, REPORT, BundleLibrary, BundleOrigin
from cell.commissioning.collection.good_parts import station_good_parts
from cell.commissioning.learning import GoodPart, Learning, with_flaws
from cell.commissioning.planting.detection import DetectionStudy
from cell.commissioning.planting.report import figures, write_report
from cell.commissioning.training_export import export_training_data, require_room
from cell.configuration.recipe import Recipe
from cell.daemon.configuration import Configuration, RequestError
from cell.evaluation.inspections import reviewed_data
from cell.records.database import local_time
from cell.web.jobs.process import Progress, Result
from cell.web.jobs.wording import for_a_page
from cell.web.messages import FirstNetworks
from models.data.entries import DataEntry
from models.data.images import DataError
from models.runtime.archive import unpack_bundle
from models.runtime.bundle import Bundle, BundleError
from models.runtime.detector import Detector
from models.runtime.reference import read_reference, write_with_reference
from models.training.options import TrainingOptions

_WARNING = "warning: "
_MADE = "made"


class _Commentary:
    """Shows each line as the job's progress, and keeps the warnings for the bundle's report."""

    def __init__(self, progress: Progress, minutes: float) -> None:
        self._progress, self._allowed_s, self._started_s = progress, 60 * minutes, time.monotonic()
        self.warnings: list[str] = []

    def note(self, message: str) -> None:
        if message.startswith(_WARNING):
            self.warnings.append(message.removeprefix(_WARNING))
        else:
            self._progress(self._share, message)

    def progress(self, stage: str, share: float, detail: str = "") -> None:
        self._progress(self._share, f"{stage} {share:.0%}{detail and ': '}{detail}")

    @property
    def _share(self) -> float | None:
        """Training fills the time that it is given, and may overrun it."""
        spent_s = time.monotonic() - self._started_s
        return spent_s / self._allowed_s if spent_s < self._allowed_s else None


def learn(
    configuration: Configuration,
    recipe: Recipe,
    part_ids: Sequence[str],
    start: Path | FirstNetworks,
    minutes: float,
    with_reviews: bool,
    actor: str,
    progress: Progress,
) -> Result:
    """As `cell learn`. `start` is a bundle's folder, or else makes one."""
    require_room(configuration)
    trunk_weights, made = configuration.settings.inference.trunk_weights, progress.scratch / _MADE
    kept = {each.record.part_id: each for each in station_good_parts(configuration, recipe)}
    for lost in set(part_ids) - kept.keys():
        raise RequestError(f"The frames of good part {lost} are gone, or of other optics")
    warnings, flawed = [], []
    if with_reviews:
        progress(None, "Reading the reviews")
        found = reviewed_data(configuration.settings.storage.data_dir, recipe.name)
        warnings, flawed = found.warnings(), with_flaws(found)
        if not flawed:
            raise RequestError("No reviewed part is labelled defective. Learn without reviews")
    if not isinstance(start, Path):
        progress(None, "The recipe has no networks yet, so it starts from the demo's")
        start = start(progress.scratch / "first-networks", trunk_weights)
    networks, calibration = Bundle.open(start), configuration.calibration
    learning = Learning(
        recipe, calibration, networks, made / BUNDLE, minutes, flawed, trunk_weights
    )
    forewarning = learning.forewarning(len(part_ids))
    commentary = _Commentary(progress, 0 if forewarning else minutes)
    learned = learning.run([GoodPart.of(kept[each]) for each in part_ids], commentary.note)
    warnings += [*filter(None, [forewarning]), *commentary.warnings, *learned.warnings()]
    detection = {}
    if learned.study:
        write_report(made / REPORT, learned.study, recipe.name, learned.bundle)
        detection = dict(_detection(learned.study))
    return _keep(configuration, recipe, made, "learned", actor, warnings, detection)


def train(
    configuration: Configuration, recipe: Recipe, minutes: float, actor: str, progress: Progress
) -> Result:
    """As `cell train` on the recipe's reviewed parts. The active bundle lends its reference."""
    from models.training import run
    from models.training.validation import validation_warnings

    require_room(configuration)
    settings, made = configuration.settings, progress.scratch / _MADE
    commentary = _Commentary(progress, minutes)
    progress(0, "Reading the reviews")
    bundle = run.train(
        settings.storage.data_dir,
        made / BUNDLE,
        TrainingOptions(minutes, trunk_weights=settings.inference.trunk_weights),
        commentary,
        read=lambda data_dir: reviewed_data(data_dir, recipe.name),
    )
    active = _active(configuration, recipe)
    same_grid = active and active.manifest.mm_per_px == bundle.manifest.mm_per_px
    if active and same_grid and (reference := read_reference(active)) is not None:
        parts, simulated = active.manifest.reference_parts, active.manifest.simulated_only
        write_with_reference(bundle, reference, bundle.folder, parts, simulated)
    assert bundle.manifest.validation is not None
    warnings = [*commentary.warnings, *validation_warnings(bundle.manifest.validation)]
    return _keep(configuration, recipe, made, "trained", actor, warnings)


def verify_upload(
    configuration: Configuration, recipe: Recipe, actor: str, progress: Progress
) -> Result:
    """Its graphs are loaded last, and here, where a crash harms nothing."""
    made = progress.scratch / _MADE
    progress(None, "Checking the archive and its hashes")
    bundle = unpack_bundle(progress.given, made / BUNDLE, partial(require_room, configuration))
    progress(None, "Checking that it fits the recipe, and gives its known answer")
    try:
        configuration.open_bundle(recipe, bundle.folder)
        Detector(bundle, 1, configuration.settings.inference.providers)
    except BundleError as error:
        raise BundleError(str(error).replace(str(bundle.folder), "The bundle")) from None
    except (KeyError, ValueError, EOFError) as error:
        raise BundleError(f"Its reference or known answer cannot be read ({error})") from None
    return _keep(configuration, recipe, made, "uploaded", actor, [])


def export(configuration: Configuration, recipe: Recipe, name: str, progress: Progress) -> Result:
    progress(None, "Reading the reviews")
    good_parts = station_good_parts(configuration, recipe)
    labelled: Sequence[DataEntry] = ()
    try:
        found = reviewed_data(configuration.settings.storage.data_dir, recipe.name)
        labelled, warnings = found.entries, found.warnings()
    except DataError as error:
        if not good_parts:
            raise
        warnings = [str(error)]
    archive, active = progress.scratch / name, _active(configuration, recipe)

    def report(done: int, total: int) -> None:
        progress(done / total, f"{done} of {total} packed")

    warnings += export_training_data(
        configuration, recipe, good_parts, labelled, active, archive, report
    )
    size = f"{archive.rename(progress.folder / name).stat().st_size / 1e6:,.0f} MB"
    return {
        "summary": f"Ready to download: {size}",
        "warnings": list(map(for_a_page, warnings)),
        "download": name,
    }


def _active(configuration: Configuration, recipe: Recipe) -> Bundle | None:
    try:
        return configuration.open_bundle(recipe)
    except BundleError:
        return None


def _detection(study: DetectionStudy) -> Iterator[tuple[str, str]]:
    """The size that is stopped 90% of the time, at 95% confidence."""
    for row in cast(list[dict[str, Any]], figures(study)["sizes"]):
        if row["zone"] is None:
            widths = ", {:g}–{:g} mm wide".format(*row["widths_mm"]) if row["widths_mm"] else ""
            size = row["stopped"]["a90_95"]
            name = f"{row['kind'].replace('_', ' ')}{widths}: {row['measure']}"
            yield name, f"{float(f'{size:.2g}'):g} {row['unit']}" if size else "Not established"
    if (alarms := study.false_alarms).total:
        yield "held-out good parts that were not OK", f"{alarms.count} of {alarms.total}"


def _keep(
    configuration: Configuration,
    recipe: Recipe,
    made: Path,
    how: Literal["learned", "trained", "uploaded"],
    actor: str,
    warnings: Sequence[str],
    detection: dict[str, str] | None = None,
) -> Result:
    origin = BundleOrigin(
        how=how,
        actor=actor,
        time=local_time(),
        warnings=list(map(for_a_page, warnings)),
        detection=detection or {},
    )
    sha256 = BundleLibrary(configuration, recipe).add(made, origin).sha256
    doubts = f", with {len(warnings)} warning(s)" * bool(warnings)
    return {"bundle_sha256": sha256, "summary": f"Bundle {sha256[:12]} is a candidate{doubts}"}

"""The work of `cell inspect`: one line for every input, whatever is wrong with the others."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path

import numpy as np

from cell.cli.demo import demo_models
from cell.cli.inspect_files import MaskFolder, captures_at, inputs_at
from cell.cli.output import print_json, refuse, refusing, tell
from cell.cli.verdict_text import exclusions_text, explanation, printable, share_text
from cell.commissioning.captures.folder import CaptureFolder, is_capture
from cell.commissioning.captures.plan import CapturePlan, load_plan
from cell.configuration.calibration import Calibration
from cell.configuration.inspected import InspectedSurface, inspected_surface
from cell.configuration.problems import ConfigError
from cell.configuration.recipe import Recipe
from cell.control.faults import FaultError
from cell.control.paths.errors import PlanError
from cell.inspection.capture import CannotInspect
from cell.inspection.compatibility import mismatches
from cell.inspection.inspector import PartInspector, judge_photograph
from cell.inspection.judgement import RULES_VERSION, Verdict
from cell.qualification.activation import Activations
from cell.records.errors import StorageError
from cell.records.layout import is_inspection
from cell.records.outcome import Outcome
from cell.records.record import Record
from cell.records.replay import Replayed, StoredInspection
from cell.records.setups import Setup
from drivers.device import Provenance
from models.data.images import DataError, read_rgb
from models.runtime.bundle import Bundle, BundleError
from models.runtime.detector import Detector
from models.sample import PHOTOGRAPH_LIGHT

UNJUDGED_SCORE = 1000.0
"""Worse than any model's, so that a threshold on the score never passes what was not judged."""

_WITHOUT_RECIPE = InspectedSurface(None, ())
_UNUSABLE = (BundleError, DataError, StorageError)


class Judge:
    """Loads each bundle once."""

    def __init__(self, chosen: Path | None) -> None:
        self._chosen = None if chosen is None else Detector(Bundle.open(chosen))
        self._kept: dict[str, Detector] = {}

    def photograph(self, path: Path) -> Replayed:
        rgb = read_rgb(path)
        if self._chosen is None:
            raise BundleError(f"{path} is an image, so name its models with --models BUNDLE")
        bundle = self._chosen.bundle
        if bundle.manifest.mm_per_px or list(bundle.manifest.lights) != [PHOTOGRAPH_LIGHT]:
            raise BundleError(
                f"{bundle.folder} judges a cell's calibrated views, and {path} is a plain "
                "photograph. Use a bundle trained on photographs"
            )
        try:
            judgement = judge_photograph(rgb, self._chosen)
        except CannotInspect as error:
            return Replayed(Outcome.of(error), {"photograph": np.zeros(rgb.shape[:2], np.uint8)})
        return Replayed(Outcome.of(judgement), judgement.masks)

    def inspector(self, setup: Setup) -> PartInspector:
        detector = self._chosen or self._kept_detector(setup)
        _require_suited(detector.bundle, setup.recipe, setup.calibration)
        return PartInspector(setup.recipe, setup.calibration, detector)

    def _kept_detector(self, setup: Setup) -> Detector:
        if setup.bundle_sha256 not in self._kept:
            bundle = Bundle.open(setup.recipe.models)
            if bundle.sha256 != setup.bundle_sha256:
                raise BundleError(f"{bundle.folder} has changed since it was stored. Restore it")
            self._kept[bundle.sha256] = Detector(bundle)
        return self._kept[setup.bundle_sha256]


def _require_suited(bundle: Bundle, recipe: Recipe, calibration: Calibration | None) -> None:
    if problems := mismatches(recipe, calibration, bundle.manifest):
        raise BundleError(
            f"{bundle.folder} does not suit recipe {recipe.name}: " + "; ".join(problems)
        )


@dataclass(frozen=True)
class _Judged:
    result: Replayed
    fields: Mapping[str, object] = field(default_factory=dict)
    """What this kind of input adds to its JSON line."""
    provenance: Provenance = Provenance.REAL
    record: Record | None = None
    recipe: str | None = None
    inspected: InspectedSurface = _WITHOUT_RECIPE


class _Complaints(list[str]):
    def __call__(self, problem: str) -> None:
        self.append(problem)
        tell(f"error: {printable(problem)}")


def inspect_all(
    paths: Sequence[Path], models: Path | None, masks: Path | None, *, as_json: bool
) -> bool:
    """Photographs and stored inspections. False if any input was unusable."""
    inputs: list[Path] = []
    complain = _Complaints()
    for path in paths:
        if not (found := inputs_at(path, masks, complain)):
            complain(f"found no images and no stored inspections in {path}")
        inputs += found
    if models is None and inputs and all(path.is_file() for path in inputs):
        refuse("images need models: add --models BUNDLE, which `cell train` makes")
    with refusing(BundleError):
        judge = Judge(models)

    def judge_one(path: Path) -> _Judged:
        if is_capture(path):
            raise DataError(f"{path} is a capture, so add --recipe RECIPE and --config FILE")
        if not is_inspection(path):
            return _Judged(judge.photograph(path))
        stored = StoredInspection.open(path)
        record = stored.record
        try:
            result = stored.replay(judge.inspector)
        except _UNUSABLE as error:
            result = _unusable(error, complain)
        fields = {"id": record.id, "stored_verdict": record.verdict, "simulated": record.simulated}
        return _Judged(result, fields, record.provenance, record, record.recipe, record.inspected)

    return _report_each(inputs, judge_one, masks, complain, as_json)


def inspect_captures(
    paths: Sequence[Path],
    recipe: str,
    config: Path,
    overrides: Iterable[str],
    models: Path | None,
    masks: Path | None,
    as_json: bool,
) -> bool:
    """False if any capture was unusable."""
    with refusing(ConfigError, PlanError, BundleError, StorageError):
        plan = load_plan(recipe, config, overrides)
        bundle = Bundle.open(models or _models_of(plan))
        _require_suited(bundle, plan.recipe, plan.calibration)
        detector = Detector(
            bundle, plan.settings.inference.threads, plan.settings.inference.providers
        )
    complain = _Complaints()
    inputs = [found for path in paths for found in captures_at(path, masks, complain)]
    inspected = inspected_surface(plan.recipe)

    def judge_one(path: Path) -> _Judged:
        provenance = Provenance.SIMULATED
        try:
            capture = CaptureFolder(path, plan)
            provenance = capture.provenance
            result = capture.judge(detector)
        except _UNUSABLE as error:
            result = _unusable(error, complain)
        except FaultError as error:
            result = Replayed(Outcome(Verdict.ERROR, str(error), error_code=error.fault.code))
            complain(f"{path}: {error}")
        outcome = result.outcome
        fields = {
            name: [asdict(each) | {"point_mm": plan.point_mm(each)} for each in findings]
            for name, findings in (("defects", outcome.defects), ("tolerated", outcome.tolerated))
        } | {
            "simulated": provenance is not Provenance.REAL,
        }
        return _Judged(result, fields, provenance, None, plan.recipe.name, inspected)

    return _report_each(inputs, judge_one, masks, complain, as_json)


def _models_of(plan: CapturePlan) -> Path:
    """Those that the cell would run. The demo's can stand in, since they refuse real frames."""
    settings, recipe = plan.settings, plan.recipe
    if settings.inference.models:
        return settings.inference.models
    models = Activations(settings.storage.data_dir).models_of(recipe)
    if models != recipe.models or models.exists():
        return models
    tell(printable(f"The recipe's models, {models}, are missing, so the demo's stand in"))
    return demo_models(None)


def _unusable(error: Exception, complain: _Complaints) -> Replayed:
    complain(str(error))
    return Replayed(Outcome(Verdict.ERROR, str(error), error_code="bad_input"))


def _report_each(
    inputs: Sequence[Path],
    judge_one: Callable[[Path], _Judged],
    masks: Path | None,
    complain: _Complaints,
    as_json: bool,
) -> bool:
    with refusing(DataError):
        mask_folder = None if masks is None else MaskFolder(masks, inputs)
    stated = set()
    for path in inputs:
        mask_files = {}
        try:
            judged = judge_one(path)
        except _UNUSABLE as error:
            judged = _Judged(_unusable(error, complain))
        try:
            mask_files = mask_folder.write(path, judged.result.masks) if mask_folder else {}
        except DataError as error:
            complain(str(error))
        if judged.recipe and not as_json and (judged.recipe, judged.inspected) not in stated:
            stated.add((judged.recipe, judged.inspected))
            tell(exclusions_text(judged.recipe, judged.inspected))
        _report(path, judged, mask_files, as_json)
    return not complain


def _report(path: Path, judged: _Judged, masks: dict[str, Path], as_json: bool) -> None:
    outcome, record = judged.result.outcome, judged.record
    if as_json:
        line = {
            "input": str(path),
            "verdict": outcome.verdict,
            "score": UNJUDGED_SCORE if outcome.score is None else outcome.score,
            "defects": [asdict(defect) for defect in outcome.defects],
            "reason": outcome.reason,
            "error_code": outcome.error_code,
            "masks": {face: str(file) for face, file in masks.items()},
        }
        print_json(line | judged.inspected.to_json() | dict(judged.fields))
    else:
        score = "-" if outcome.score is None else f"{outcome.score:+.1f}"
        origin = "" if judged.provenance is Provenance.REAL else f" ({judged.provenance})"
        notes = [
            judged.recipe and share_text(judged.inspected, outcome.verdict),
            explanation(outcome),
        ]
        text = f"{outcome.verdict:6}  {score:>6}  {path}{origin}  {'  '.join(filter(None, notes))}"
        print(printable(text).rstrip(), flush=True)
    if record is not None and record.verdict is not outcome.verdict:
        note = f"{path}: {outcome.verdict} now, but {record.verdict} was stored"
        if record.rules_version != RULES_VERSION:
            note += f" under version {record.rules_version} of the judging rules"
        tell(printable(note))
    first_mask = next(iter(masks.values()), None)
    if first_mask is not None and first_mask.stem != path.stem:
        tell(printable(f"{path}: another input has this stem, so its mask is {first_mask}"))

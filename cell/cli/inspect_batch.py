"""The work of `cell inspect`: one line for every input, whatever is wrong with the others."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

import numpy as np

from cell.cli.inspect_files import MaskFolder, inputs_at
from cell.cli.output import print_json, refuse, refusing, tell
from cell.cli.verdict_text import explanation, printable
from cell.judging.compatibility import mismatches
from cell.judging.inspector import PartInspector, judge_photograph
from cell.judging.judgement import Verdict
from cell.records.errors import StorageError
from cell.records.layout import is_inspection
from cell.records.outcome import Outcome
from cell.records.record import Record
from cell.records.replay import Replayed, StoredInspection
from cell.records.setups import Setup
from cell.seeing.capture import CannotInspect
from models.data.images import DataError, read_rgb
from models.runtime.bundle import Bundle, BundleError
from models.runtime.detector import Detector
from models.sample import PHOTOGRAPH_LIGHT

UNJUDGED_SCORE = 1000.0
"""Worse than any model's, so that a threshold on the score never passes what was not judged."""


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
        if problems := mismatches(setup.recipe, setup.calibration, detector.bundle.manifest):
            raise BundleError(
                f"{detector.bundle.folder} does not suit recipe {setup.recipe.name}: "
                + "; ".join(problems)
            )
        return PartInspector(setup.recipe, setup.calibration, detector)

    def _kept_detector(self, setup: Setup) -> Detector:
        if setup.bundle_sha256 not in self._kept:
            bundle = Bundle.open(setup.recipe.models)
            if bundle.sha256 != setup.bundle_sha256:
                raise BundleError(f"{bundle.folder} has changed since it was stored. Restore it")
            self._kept[bundle.sha256] = Detector(bundle)
        return self._kept[setup.bundle_sha256]


def inspect_all(
    paths: Sequence[Path], models: Path | None, masks: Path | None, *, as_json: bool
) -> bool:
    """False if any input was unusable."""
    inputs: list[Path] = []
    problems: list[str] = []

    def complain(problem: str) -> None:
        problems.append(problem)
        tell(f"error: {printable(problem)}")

    for path in paths:
        if not (found := inputs_at(path, masks, complain)):
            complain(f"found no images and no stored inspections in {path}")
        inputs += found
    if models is None and inputs and all(path.is_file() for path in inputs):
        refuse("images need models: add --models BUNDLE, which `cell train` makes")
    with refusing(BundleError, DataError):
        judge = Judge(models)
        mask_folder = None if masks is None else MaskFolder(masks, inputs)
    for path in inputs:
        record, mask_files = None, {}
        try:
            if is_inspection(path):
                stored = StoredInspection.open(path)
                record = stored.record
                result = stored.replay(judge.inspector)
            else:
                result = judge.photograph(path)
        except (BundleError, DataError, StorageError) as error:
            result = Replayed(Outcome(Verdict.ERROR, str(error), error_code="bad_input"))
            complain(str(error))
        try:
            mask_files = mask_folder.write(path, result.masks) if mask_folder else {}
        except DataError as error:
            complain(str(error))
        _report(path, result.outcome, record, mask_files, as_json)
    return not problems


def _report(
    path: Path, outcome: Outcome, record: Record | None, masks: dict[str, Path], as_json: bool
) -> None:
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
        if record is not None:
            line |= {
                "id": record.id,
                "stored_verdict": record.verdict,
                "simulated": record.simulated,
            }
        print_json(line)
    else:
        score = "-" if outcome.score is None else f"{outcome.score:+.1f}"
        origin = f" ({record.provenance})" if record and record.simulated else ""
        text = f"{outcome.verdict:6}  {score:>6}  {path}{origin}  {explanation(outcome)}"
        print(printable(text).rstrip(), flush=True)
    if record is not None and record.verdict is not outcome.verdict:
        tell(printable(f"{path}: {outcome.verdict} now, but {record.verdict} was stored"))
    first_mask = next(iter(masks.values()), None)
    if first_mask is not None and first_mask.stem != path.stem:
        tell(printable(f"{path}: another input has this stem, so its mask is {first_mask}"))

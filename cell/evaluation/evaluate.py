"""From a data set and a bundle to figures, with every reason to doubt them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cell.configuration.recipe import Recipe
from cell.evaluation.comparison import Comparison
from cell.evaluation.inspections import (
    LabelledInspection,
    data_folder_of,
    labelled_inspections,
    read_data,
)
from cell.evaluation.judging import Case, compare_all
from cell.evaluation.measurements import has_measurements
from cell.evaluation.summary import Summary
from cell.inspection.compatibility import bundle_mismatches
from models.data.entries import DataEntry, listing
from models.data.fingerprints import Fingerprints, Likeness
from models.data.images import DataError
from models.runtime.bundle import Bundle


@dataclass(frozen=True)
class Evaluation:
    data: Path
    rows: str
    """`test`, or `all` where the data has no test split."""
    bundle: Bundle
    recipe: Recipe | None
    summary: Summary
    duplicates: dict[str, Likeness]
    """By name, the samples that the bundle was trained or validated on, or nearly."""
    warnings: Sequence[str]

    def to_json(self) -> dict[str, Any]:
        return {
            "data": str(self.data),
            "rows": self.rows,
            "bundle": str(self.bundle.folder),
            "bundle_sha256": self.bundle.sha256,
            "recipe": self.recipe and self.recipe.name,
            **self.summary.to_json(),
            "duplicates": self.duplicates,
            "warnings": self.warnings,
        }


def evaluate(
    data: Path,
    bundle: Bundle,
    recipe: Recipe | None = None,
    jobs: int | None = 1,
    on_progress: Callable[[int, int], None] = lambda done, total: None,
) -> Evaluation:
    """`jobs` is the number of processes. None takes one for each core, up to a few."""
    cases: Sequence[Case]
    tests: list[DataEntry] = []
    if data_dir := data_folder_of(data):
        if recipe:
            raise DataError("Stored inspections are judged by their own recipes: drop --recipe")
        cases, warnings = _inspections(data_dir, data, bundle)
    else:
        found = read_data(data)
        tests = [entry for entry in found.entries if entry.split == "test"]
        cases = entries = tests or found.entries
        warnings = found.warnings() + _limit_warnings(entries, bundle, recipe)
    comparisons = compare_all(
        cases, bundle, recipe, jobs, lambda done: on_progress(done, len(cases))
    )
    summary = Summary(comparisons)
    known = bundle.manifest.provenance.fingerprints if bundle.manifest.provenance else ()
    duplicates = _duplicates(comparisons, known)
    for likeness, words in (("exact", "Copies"), ("near", "Near copies")):
        warnings += listing(
            f"{words} of data that the bundle was trained on, which flatter these figures",
            [name for name, found_as in duplicates.items() if found_as == likeness],
        )
    warnings += listing(
        "Parts that the bundle was trained on, which flatter these figures",
        _trained_parts(
            [comparison for comparison in comparisons if comparison.labels.name not in duplicates],
            bundle,
        ),
    )
    if not known:
        warnings.append("The bundle does not say what it was trained on, which may be this data")
    warnings += _label_warnings(summary, bundle)
    rows = "test" if tests else "all"
    return Evaluation(data, rows, bundle, recipe, summary, duplicates, warnings)


def _inspections(
    data_dir: Path, within: Path, bundle: Bundle
) -> tuple[list[LabelledInspection], list[str]]:
    inspections, warnings = labelled_inspections(data_dir, within)
    cases, undecided = [], []
    unsuited: dict[str, list[int]] = {}
    for each in inspections:
        setup = each.stored.setup
        if problems := bundle_mismatches(setup.recipe, setup.calibration, bundle):
            unsuited.setdefault(problems[0], []).append(each.stored.record.id)
        elif not each.decided:
            undecided.append(each.stored.record.id)
        else:
            cases.append(each)
    warnings += listing("Inspections left out, with only some faces labelled", undecided)
    for problem, ids in unsuited.items():
        warnings += listing(f"{problem}. Inspections left out", ids)
    if not cases:
        raise DataError(
            "\n  ".join([f"{within} holds nothing to score this bundle on.", *warnings])
        )
    return cases, warnings


def _limit_warnings(
    entries: Sequence[DataEntry], bundle: Bundle, recipe: Recipe | None
) -> list[str]:
    if recipe is None:
        return []
    if bundle.manifest.mm_per_px is None:
        return ["Photographs have no limits, so the recipe changes nothing"]
    faces = recipe.faces()
    limits = [face.limits for face in faces] + [z.limits for face in faces for z in face.zones]
    if not any(each and each.dent_depth_um for each in limits):
        return []
    return listing(
        "Samples that hold no depth, so that any dent on them goes to review",
        [entry.image for entry in entries if not has_measurements(entry.image)],
    )


def _duplicates(comparisons: Sequence[Comparison], known: Sequence[str]) -> dict[str, Likeness]:
    trained_on = Fingerprints(known)
    found = {}
    for comparison in comparisons:
        if matches := list(filter(None, map(trained_on.find, comparison.fingerprints))):
            found[comparison.labels.name] = min(likeness for _, likeness in matches)
    return found


def _trained_parts(comparisons: Sequence[Comparison], bundle: Bundle) -> list[str]:
    """A part that nobody named goes by its file's name, which other data sets may use too."""
    named = {
        labels.part
        for labels in (comparison.labels for comparison in comparisons)
        if Path(labels.part).name != Path(labels.name).name
    }
    provenance = bundle.manifest.provenance
    return sorted(named.intersection(provenance.parts if provenance else ()))


def _label_warnings(summary: Summary, bundle: Bundle) -> list[str]:
    warnings = []
    if summary.undecided:
        warnings.append(
            f"Good samples with flaws within limits ({summary.undecided}) count only in the"
            " component and size figures. Give --recipe to judge them by its limits"
        )
    labels = [
        comparison.labels for comparison in summary.comparisons if comparison.labels.kind_labelled
    ]
    kinds = {each.defect for each in labels if each.defect} - set(bundle.manifest.kinds)
    return warnings + listing("Labels that the bundle cannot name", sorted(kinds))

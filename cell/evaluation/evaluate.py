"""From a data set and a bundle to figures, with every reason to doubt them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cell.configuration.recipe import Recipe
from cell.evaluation.batch import examine_all
from cell.evaluation.summary import Summary
from cell.evaluation.trial import Trial
from models.data.fingerprints import Fingerprints, Likeness
from models.data.index import read_index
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
    jobs: int = 1,
    on_progress: Callable[[int, int], None] = lambda done, total: None,
) -> Evaluation:
    entries = read_index(data)
    tests = [entry for entry in entries if entry.split == "test"]
    chosen = tests or entries
    trials = examine_all(chosen, bundle, recipe, jobs, lambda done: on_progress(done, len(chosen)))
    summary = Summary(trials)
    known = getattr(bundle.manifest.provenance, "fingerprints", ())
    duplicates = _duplicates(trials, known)
    warnings = _duplicate_warnings(duplicates, len(trials))
    if not known:
        warnings.append("The bundle does not say what it was trained on, which may be this data.")
    warnings += _label_warnings(summary, bundle, recipe)
    rows = "test" if tests else "all"
    return Evaluation(data, rows, bundle, recipe, summary, duplicates, warnings)


def _duplicates(trials: Sequence[Trial], known: Sequence[str]) -> dict[str, Likeness]:
    trained_on = Fingerprints(known)
    found = {}
    for trial in trials:
        if matches := list(filter(None, map(trained_on.find, trial.fingerprints))):
            found[trial.labels.name] = min(likeness for _, likeness in matches)
    return found


def _duplicate_warnings(duplicates: dict[str, Likeness], total: int) -> list[str]:
    warnings = []
    for likeness, words in (("exact", "are"), ("near", "look like copies of")):
        if names := [name for name, found in duplicates.items() if found == likeness]:
            warnings.append(
                f"{len(names)} of {total} samples {words} data that the bundle was trained or"
                f" validated on, so these figures flatter it. One is {names[0]}."
            )
    return warnings


def _label_warnings(summary: Summary, bundle: Bundle, recipe: Recipe | None) -> list[str]:
    warnings = []
    if summary.undecided:
        warnings.append(
            f"{summary.undecided} good samples have flaws within limits, and count only in the"
            " component figures. Give --recipe to judge them by its limits."
        )
    labels = {trial.labels.defect for trial in summary.trials if trial.labels.defect}
    if unknown := sorted(labels - set(bundle.manifest.kinds)):
        warnings.append(f"The bundle cannot name these kinds: {', '.join(unknown)}.")
    return warnings

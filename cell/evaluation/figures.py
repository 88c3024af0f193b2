"""The headline figures in words, for the terminal and the report alike."""

from dataclasses import dataclass

from cell.evaluation.evaluate import Evaluation
from cell.evaluation.summary import Summary
from models.metrics.rates import Rate

_NONE = "–"


@dataclass(frozen=True)
class Figure:
    name: str
    value: str
    detail: str


def scope(evaluation: Evaluation) -> str:
    trials = evaluation.summary.trials
    rows = (
        "The test split" if evaluation.rows == "test" else "All the data, as it has no test split"
    )
    return f"{rows}: {len(trials)} samples of {len({t.labels.part for t in trials})} parts"


def headline(summary: Summary) -> list[Figure]:
    rates, counts = summary.samples, summary.components
    ranking = Figure("Image AUROC", _NONE, "needs good and defective samples")
    if summary.auroc is not None:
        ranking = Figure(
            "Image AUROC", f"{summary.auroc:.3f}", "1 ranks every defect above all good"
        )
    outlines = Figure("Component F1", _NONE, "needs masks")
    if counts.labelled:
        outlines = Figure(
            "Component F1",
            f"{counts.f1:.3f}",
            f"precision {counts.precision or 0:.3f} ({counts.correct} of {counts.predicted}),"
            f" recall {counts.recall:.3f} ({counts.found} of {counts.labelled})",
        )
    return [
        _rate("Misses", rates.misses, "defective given OK"),
        _rate("False rejects", rates.false_rejects, "good given NOK"),
        _rate("Reviews", rates.reviews, "given REVIEW"),
        _rate("Good passed", rates.good_passed, "good given OK"),
        *([_rate("Not judged", rates.errors, "given ERROR")] if rates.errors.count else []),
        ranking,
        outlines,
        _rate("Kind accuracy", summary.kind_accuracy, "caught defects named rightly"),
    ]


def percent(share: float | None) -> str:
    """Never rounds a rare event to none, or to all."""
    if share is None:
        return _NONE
    return f"{share:.3%}" if 0 < min(share, 1 - share) < 0.001 else f"{share:.1%}"


def bounds(rate: Rate) -> str:
    return f"{percent(rate.low)} to {percent(rate.high)}"


def _rate(name: str, rate: Rate, words: str) -> Figure:
    if not rate.total:
        return Figure(name, _NONE, "no such samples")
    detail = f"{rate.count} of {rate.total} {words}; 95% bounds {bounds(rate)}"
    return Figure(name, percent(rate.share), detail)

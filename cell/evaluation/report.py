"""An evaluation's main figures in words, and its report as one HTML file."""

import os
from datetime import datetime
from pathlib import Path

import numpy as np

from cell.evaluation.comparison import Comparison, Mistake
from cell.evaluation.evaluate import Evaluation
from cell.evaluation.summary import Summary
from cell.inspection.judgement import Verdict
from cell.reports.html import templates
from models.data.images import DataError
from models.metrics.ranking import roc_curve
from models.metrics.rates import Rate

_NONE = "–"
_MARK = '<meta name="generator" content="cell evaluate">'
_MISTAKES = {
    Mistake.MISS: "Misses",
    Mistake.FALSE_REJECT: "False rejects",
    Mistake.NOT_JUDGED: "Not judged",
    Mistake.NEEDLESS_REVIEW: "Good, but sent to review",
    Mistake.WRONG_KIND: "Caught, but given another kind",
    Mistake.WRONG_OUTLINE: "Outlined wrongly",
}


def require_writable(path: Path) -> None:
    """Only an earlier report is replaced."""
    if path.is_dir():
        raise DataError(f"{path} is a folder. Give --report a file's name")
    if path.is_file() and path.stat().st_size:
        with path.open("rb") as file:
            if _MARK.encode() not in file.read(500):
                raise DataError(f"{path} is not an earlier report. Give --report another name")
    folder = next(parent for parent in path.absolute().parents if parent.exists())
    if not os.access(path if path.exists() else folder, os.W_OK) or not folder.is_dir():
        raise DataError(f"{path} cannot be written. Give --report another place")


def write_report(evaluation: Evaluation, path: Path) -> None:
    summary = evaluation.summary
    worst = sorted(summary.comparisons, key=Comparison.badness)
    environment = templates(Path(__file__).parent, percent=percent, bounds=bounds)
    html = environment.get_template("report.html").render(
        evaluation=evaluation,
        summary=summary,
        data_name=evaluation.data.resolve().name,
        scope=scope(evaluation),
        made=datetime.now().astimezone().strftime("%Y-%m-%d %H:%M %Z"),
        figures=headline(summary),
        roc=_roc(evaluation),
        verdicts=[verdict.value for verdict in Verdict],
        kinds=sorted({*summary.kinds, *(kind for row in summary.kinds.values() for kind in row)}),
        mistakes={
            title: alike
            for mistake, title in _MISTAKES.items()
            if (alike := [comparison for comparison in worst if comparison.mistake is mistake])
        },
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(html, encoding="utf-8", errors="replace")


def scope(evaluation: Evaluation) -> str:
    comparisons = evaluation.summary.comparisons
    rows = (
        "The test split" if evaluation.rows == "test" else "All the data, as it has no test split"
    )
    parts = {each.labels.part for each in comparisons}
    return f"{rows}: {len(comparisons)} samples of {len(parts)} parts"


def headline(summary: Summary) -> list[tuple[str, str, str]]:
    """The name, value and detail of each main figure, for the terminal and the report alike."""
    rates, counts = summary.samples, summary.components
    ranking = ("Image AUROC", _NONE, "needs good and defective samples")
    if summary.auroc is not None:
        ranking = ("Image AUROC", f"{summary.auroc:.3f}", "1 ranks every defect above all good")
    outlines = ("Component F1", _NONE, "needs masks")
    if counts.labelled:
        outlines = (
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


def _rate(name: str, rate: Rate, words: str) -> tuple[str, str, str]:
    if not rate.total:
        return (name, _NONE, "no such samples")
    detail = f"{rate.count} of {rate.total} {words}; 95% bounds {bounds(rate)}"
    return (name, percent(rate.share), detail)


def _roc(evaluation: Evaluation) -> list[list[float]]:
    summary = evaluation.summary
    if summary.auroc is None:
        return []
    points = roc_curve(summary.good_scores, summary.defective_scores).round(3)
    return list(np.unique(points, axis=0).tolist())

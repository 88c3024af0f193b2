"""One HTML file that needs no other, no script and no network."""

import base64
import os
from datetime import datetime
from importlib.resources import files
from pathlib import Path

import jinja2
import numpy as np

from cell.evaluation.comparison import Comparison, Mistake
from cell.evaluation.evaluate import Evaluation
from cell.evaluation.figures import bounds, headline, percent, scope
from cell.inspection.judgement import Verdict
from models.data.images import DataError
from models.metrics.ranking import roc_curve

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
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters.update(
        percent=percent, bounds=bounds, base64=lambda content: base64.b64encode(content).decode()
    )
    template = files(__package__).joinpath("report.html").read_text(encoding="utf-8")
    worst = sorted(summary.trials, key=Comparison.badness)
    html = environment.from_string(template).render(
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
            if (alike := [trial for trial in worst if trial.mistake is mistake])
        },
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(html, encoding="utf-8", errors="replace")


def _roc(evaluation: Evaluation) -> list[list[float]]:
    summary = evaluation.summary
    if summary.auroc is None:
        return []
    points = roc_curve(summary.good_scores, summary.defective_scores).round(3)
    return list(np.unique(points, axis=0).tolist())

"""A data set's trials, as figures."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, Self

from cell.evaluation.comparison import Comparison
from cell.inspection.judgement import Verdict
from cell.inspection.verdict_rule import SEVERITY
from models.metrics.components import ComponentCounts
from models.metrics.ranking import auroc
from models.metrics.rates import Rate

GOOD = "good"


@dataclass(frozen=True)
class VerdictRates:
    misses: Rate
    """Defective, and given OK."""
    false_rejects: Rate
    """Good, and given NOK."""
    good_passed: Rate
    reviews: Rate
    errors: Rate

    @classmethod
    def of(cls, cases: Sequence[tuple[bool, Verdict]]) -> Self:
        """From whether each case is defective, and its verdict."""
        good = [verdict for defective, verdict in cases if not defective]
        return cls(
            misses=Rate.of(verdict is Verdict.OK for defective, verdict in cases if defective),
            false_rejects=Rate.of(verdict is Verdict.NOK for verdict in good),
            good_passed=Rate.of(verdict is Verdict.OK for verdict in good),
            reviews=Rate.of(verdict is Verdict.REVIEW for _, verdict in cases),
            errors=Rate.of(verdict is Verdict.ERROR for _, verdict in cases),
        )


@dataclass(frozen=True)
class SizeBand:
    from_size: float
    below_size: float
    detected: Rate


class Summary:
    def __init__(self, trials: Sequence[Comparison]) -> None:
        self.trials = trials
        self.simulated = any(trial.labels.simulated for trial in trials)
        decided = [trial for trial in trials if trial.labels.decidable]
        self.undecided = len(trials) - len(decided)
        self.samples = VerdictRates.of([(bool(t.labels.defect), t.verdict) for t in decided])
        self.parts = VerdictRates.of(_parts(trials))
        self.good_scores = _scores(trial for trial in decided if not trial.labels.defect)
        self.defective_scores = _scores(trial for trial in decided if trial.labels.defect)
        self.auroc = auroc(self.good_scores, self.defective_scores)
        self.components = sum((t.components for t in trials if t.components), ComponentCounts())
        named = [t for t in trials if t.labels.defect and t.labels.kind_labelled and t.named_kind]
        self.kind_accuracy = Rate.of(trial.named_kind == trial.labels.defect for trial in named)
        self.verdicts = _table((t.labels.defect or GOOD, t.verdict.value) for t in decided)
        self.kinds = _table((t.labels.defect or GOOD, t.named_kind or "") for t in named)
        self.unit = "mm" if any(trial.unit == "mm" for trial in trials) else "px"
        self.sizes = _size_bands(trials)
        flaws = [flaw for trial in trials for flaw in trial.flaws]
        self.detected_kinds = {
            kind: Rate.of(flaw.detected for flaw in flaws if flaw.kind == kind)
            for kind in sorted({flaw.kind for flaw in flaws})
        }

    def to_json(self) -> dict[str, Any]:
        counts = self.components
        components = asdict(counts) | {
            "precision": counts.precision,
            "recall": counts.recall,
            "f1": counts.f1,
        }
        return {
            "samples": len(self.trials),
            "simulated": self.simulated,
            "undecided": self.undecided,
            **_rates_json(self.samples),
            "by_part": _rates_json(self.parts),
            "image_auroc": self.auroc,
            # With nothing outlined in the labels, every prediction would count as wrong.
            "components": components if counts.labelled else None,
            "kind_accuracy": _rate_json(self.kind_accuracy),
            "verdicts": self.verdicts,
            "kinds": self.kinds,
            "detection_by_kind": {
                kind: _rate_json(rate) for kind, rate in self.detected_kinds.items()
            },
            "size_unit": self.unit,
            "detection_by_size": [
                {"from": band.from_size, "below": band.below_size, **_rate_json(band.detected)}
                for band in self.sizes
            ],
        }


def _scores(trials: Iterable[Comparison]) -> list[float]:
    """What no model judged is never passed, so it ranks worst."""
    return [math.inf if trial.score is None else trial.score for trial in trials]


def _parts(trials: Sequence[Comparison]) -> list[tuple[bool, Verdict]]:
    """A part is as bad as its worst sample, by label and by verdict."""
    by_part = defaultdict(list)
    for trial in trials:
        by_part[trial.labels.part].append(trial)
    cases = []
    for its_trials in by_part.values():
        defective = any(trial.labels.defect for trial in its_trials)
        if defective or all(trial.labels.decidable for trial in its_trials):
            cases.append((defective, max((t.verdict for t in its_trials), key=SEVERITY.index)))
    return cases


def _table(pairs: Iterable[tuple[str, str]]) -> dict[str, dict[str, int]]:
    table: dict[str, dict[str, int]] = {}
    for (row, column), count in Counter(pairs).items():
        table.setdefault(row, {})[column] = count
    return {row: table[row] for row in sorted(table, key=lambda row: (row != GOOD, row))}


def _size_bands(trials: Sequence[Comparison]) -> list[SizeBand]:
    octaves = defaultdict(list)
    for trial in trials:
        for flaw in trial.flaws:
            octaves[math.floor(math.log2(flaw.size))].append(flaw.detected)
    return [SizeBand(2.0**n, 2.0 ** (n + 1), Rate.of(octaves[n])) for n in sorted(octaves)]


def _rates_json(rates: VerdictRates) -> Mapping[str, Any]:
    return {name: _rate_json(rate) for name, rate in vars(rates).items()}


def _rate_json(rate: Rate) -> dict[str, Any]:
    return asdict(rate) | {"rate": rate.share, "low": rate.low, "high": rate.high}

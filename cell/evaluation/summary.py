"""A data set's comparisons, as figures."""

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
    def __init__(self, comparisons: Sequence[Comparison]) -> None:
        self.comparisons = comparisons
        self.simulated = any(each.labels.simulated for each in comparisons)
        decided = [each for each in comparisons if each.labels.decidable]
        self.undecided = len(comparisons) - len(decided)
        self.samples = VerdictRates.of(
            [(bool(each.labels.defect), each.verdict) for each in decided]
        )
        self.parts = VerdictRates.of(_parts(comparisons))
        self.good_scores = _scores(each for each in decided if not each.labels.defect)
        self.defective_scores = _scores(each for each in decided if each.labels.defect)
        self.auroc = auroc(self.good_scores, self.defective_scores)
        self.components = sum(
            (each.components for each in comparisons if each.components), ComponentCounts()
        )
        named = [
            each
            for each in comparisons
            if each.labels.defect and each.labels.kind_labelled and each.named_kind
        ]
        self.kind_accuracy = Rate.of(each.named_kind == each.labels.defect for each in named)
        self.verdicts = _table((each.labels.defect or GOOD, each.verdict.value) for each in decided)
        self.kinds = _table((each.labels.defect or GOOD, each.named_kind or "") for each in named)
        self.unit = "mm" if any(each.unit == "mm" for each in comparisons) else "px"
        self.sizes = _size_bands(comparisons)
        flaws = [flaw for each in comparisons for flaw in each.flaws]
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
            "samples": len(self.comparisons),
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


def _scores(comparisons: Iterable[Comparison]) -> list[float]:
    """What no model judged is never passed, so it ranks worst."""
    return [math.inf if each.score is None else each.score for each in comparisons]


def _parts(comparisons: Sequence[Comparison]) -> list[tuple[bool, Verdict]]:
    """A part is as bad as its worst sample, by label and by verdict."""
    by_part = defaultdict(list)
    for each in comparisons:
        by_part[each.labels.part].append(each)
    cases = []
    for its_samples in by_part.values():
        defective = any(each.labels.defect for each in its_samples)
        if defective or all(each.labels.decidable for each in its_samples):
            cases.append(
                (defective, max((each.verdict for each in its_samples), key=SEVERITY.index))
            )
    return cases


def _table(pairs: Iterable[tuple[str, str]]) -> dict[str, dict[str, int]]:
    table: dict[str, dict[str, int]] = {}
    for (row, column), count in Counter(pairs).items():
        table.setdefault(row, {})[column] = count
    return {row: table[row] for row in sorted(table, key=lambda row: (row != GOOD, row))}


def _size_bands(comparisons: Sequence[Comparison]) -> list[SizeBand]:
    octaves = defaultdict(list)
    for each in comparisons:
        for flaw in each.flaws:
            octaves[math.floor(math.log2(flaw.size))].append(flaw.detected)
    return [SizeBand(2.0**n, 2.0 ** (n + 1), Rate.of(octaves[n])) for n in sorted(octaves)]


def _rates_json(rates: VerdictRates) -> Mapping[str, Any]:
    return {name: _rate_json(rate) for name, rate in vars(rates).items()}


def _rate_json(rate: Rate) -> dict[str, Any]:
    return asdict(rate) | {"rate": rate.share, "low": rate.low, "high": rate.high}

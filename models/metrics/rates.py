"""A share of cases, and how far the true share may lie from it."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

from scipy.special import betaincinv  # Not scipy.stats, which is slow for the daemon to import.

_TAIL = 0.025


@dataclass(frozen=True)
class Rate:
    """`low` and `high` are Clopper and Pearson's exact two-sided 95% bounds."""

    count: int
    total: int

    @classmethod
    def of(cls, cases: Iterable[bool]) -> Self:
        listed = list(cases)
        return cls(sum(listed), len(listed))

    @property
    def share(self) -> float | None:
        return self.count / self.total if self.total else None

    @property
    def low(self) -> float:
        if self.count == 0:
            return 0.0
        return float(betaincinv(self.count, self.total - self.count + 1, _TAIL))

    @property
    def high(self) -> float:
        if self.count == self.total:
            return 1.0
        return float(betaincinv(self.count + 1, self.total - self.count, 1 - _TAIL))

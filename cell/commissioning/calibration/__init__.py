"""Measures the lens, and where the camera, table and LCD are."""

from collections.abc import Callable

from cell.reports.criteria import Criterion, unmet

Progress = Callable[[str], None]
"""Takes a line for whoever is watching."""


class CalibrationError(ValueError):
    """Input from which no answer can be trusted. The message names the cause and the remedy."""


def require(*criteria: Criterion) -> list[Criterion]:
    """For conditions without which there is nothing to solve."""
    if problems := unmet(criteria):
        raise CalibrationError(problems[0])
    return list(criteria)

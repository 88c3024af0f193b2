"""Why there is no calibration."""

from cell.reports.criteria import Criterion, unmet


class CalibrationError(ValueError):
    """Input from which no answer can be trusted. The message names the cause and the remedy."""


class BoardNotSeenError(CalibrationError):
    pass


def require(*criteria: Criterion) -> list[Criterion]:
    """For conditions without which there is nothing to solve."""
    if problems := unmet(criteria):
        raise CalibrationError(problems[0])
    return list(criteria)

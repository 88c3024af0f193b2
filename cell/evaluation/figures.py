"""The headline figures in words, for the terminal and the report alike."""

from models.metrics.rates import Rate

_NONE = "–"


def percent(share: float | None) -> str:
    """Never rounds a rare event to none, or to all."""
    if share is None:
        return _NONE
    return f"{share:.3%}" if 0 < min(share, 1 - share) < 0.001 else f"{share:.1%}"


def bounds(rate: Rate) -> str:
    return f"{percent(rate.low)} to {percent(rate.high)}"

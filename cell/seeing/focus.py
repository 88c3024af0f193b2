"""Focus is read from edges, so a view without any relies on the other frames of its side."""

from collections.abc import Iterable

from cell.seeing.capture import CannotInspect

MAX_BLUR_PX = 2.0


def require_focus(side: str, views_px: Iterable[float | None], placement_px: float | None) -> None:
    """The placement frame is taken from farther off, so it counts only if no view shows edges."""
    if any(blur_px is not None for blur_px in views_px):
        return
    if placement_px is None or placement_px > MAX_BLUR_PX:
        raise CannotInspect(
            "blurred",
            f"No view of side {side} shows an edge, and the placement frame's edges are not sharp",
            "Clean and focus the lens, or let one view take in an edge or a hole",
        )

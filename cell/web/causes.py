"""Each error code in an operator's words: what happened, and what they can do about it.

A stored reason is for the technician. It may name settings, and its remedy was for that moment.
"""

import re
from typing import NamedTuple

from cell.control.faults import Fault

CALL = "Call the technician"
_IF_AGAIN = "If it happens again, call the technician"
_TECHNICAL = re.compile(r"`|[a-z]\.[a-z]+_[a-z]|[a-z]_(s|us|ms|mm|deg|px)\b|(^|[ (])/\w|\w\(")
"""A setting, a command, a file or an exception."""


class Cause(NamedTuple):
    what: str
    remedy: str = ""


def _for(codes: str, what: str, remedy: str = "") -> dict[str, Cause]:
    return dict.fromkeys(codes.split(), Cause(what, remedy))


CAUSES = {
    **_for("stopped", "The inspection was stopped"),
    **_for("emergency_stop", "The emergency stop was pressed"),
    **_for("door_opened", "The door was opened"),
    **_for("shut_down daemon_died", "The cell's program ended during the inspection"),
    **_for("no_part part_missing", "The cell found no part", "Seat the part against its stops"),
    **_for(
        "wrong_part",
        "The part does not match the recipe",
        f"Check its type and which way it lies. {_IF_AGAIN}",
    ),
    **_for(
        "part_misplaced", "The part lies out of place", f"Seat it against its stops. {_IF_AGAIN}"
    ),
    **_for("not_turned_over", "The part was not turned over", "Begin with its first side"),
    **_for(
        "saturated",
        "Too much light falls on the part",
        f"Shade the cell from sunlight. {_IF_AGAIN}",
    ),
    **_for("dark", "The picture is too dark", f"Check that nothing covers the lens. {_IF_AGAIN}"),
    **_for(
        "placement_exposure",
        "The picture is too dark or too bright",
        f"Check that nothing covers the lens, and that no sun shines in. {_IF_AGAIN}",
    ),
    **_for("blurred", "The picture is out of focus", f"Clean the lens. {_IF_AGAIN}"),
    **_for("lens_dirty lens_smeared", "The lens is dirty", "Clean the lens and its cover glass"),
    **_for("lcd_marked", "The LCD has a dark patch", f"Clean the LCD. {_IF_AGAIN}"),
    **_for("lcd_moved", "The LCD has moved", CALL),
    **_for("wrong_light", "The LCD or the lamps gave the wrong light", _IF_AGAIN),
    **_for("lamp", "A lamp is out or dim", CALL),
    **_for(
        "view_misaligned",
        "The part or the camera has moved",
        f"Check that the part is held. {_IF_AGAIN}",
    ),
    **_for(
        "frame_missing stale_frame view_missing unexpected_view",
        "A picture did not arrive",
        _IF_AGAIN,
    ),
    **_for(
        "unreadable_photograph unusable_photograph bad_input",
        "The photograph cannot be used",
        "Replace it",
    ),
    **_for(
        "frame_size part_out_of_view face_out_of_view no_arm_pose no_calibration wrong_bundle"
        " uncalibrated_camera simulated_models",
        "The cell is not set up for this part",
        CALL,
    ),
    **_for("inference model_failed not_finite", "The judging program failed", _IF_AGAIN),
    **_for("storage frames_not_stored outcome_not_stored", "The records could not be stored", CALL),
    **_for("off_path unknown_path", "The arm left its path", _IF_AGAIN),
    **_for("display", "The LCD had a fault", _IF_AGAIN),
    **_for("panel", "The buttons and lamps had a fault", _IF_AGAIN),
    **_for("plc", "The PLC did not answer", _IF_AGAIN),
    **{
        role: Cause(f"The {role} had a fault", _IF_AGAIN)
        for role in ("arm", "turntable", "camera", "scanner")
    },
}
_UNSEEN = Cause("Some of the surface could not be seen", "Clean the part, the lens and the LCD")
_OTHER = Cause("The cell had a fault", _IF_AGAIN)


def cause_of(code: str | None) -> Cause:
    """An ERROR without a code was judged, but not all over."""
    return CAUSES.get(code, _OTHER) if code else _UNSEEN


def is_plain(text: str) -> bool:
    return not _TECHNICAL.search(text)


def cause_of_fault(fault: Fault) -> Cause:
    """In the fault's own words where they will do, since a driver knows its device best."""
    what = fault.problem if is_plain(fault.problem) else cause_of(fault.code).what
    return Cause(what[:1].upper() + what[1:], fault.remedy if is_plain(fault.remedy) else CALL)

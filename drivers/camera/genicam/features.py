"""Writes features and reads each back, since cameras accept writes that they then ignore."""

import contextlib
import math

from drivers.camera.genicam.link import Link, Value
from drivers.device import DeviceError

_REMEDY = "Power-cycle the camera; if this repeats, load its factory settings in the maker's viewer"
# Cameras round to what the sensor can do.
_RELATIVE_TOLERANCE = 0.02


class Features:
    def __init__(self, link: Link) -> None:
        self._link = link

    def first(self, *spellings: str) -> str | None:
        return next((name for name in spellings if self._link.has(name)), None)

    def set(self, name: str, wanted: Value, tolerance: float = 0.0) -> None:
        if not self._link.has(name):
            problem = f"has no feature {name}, or not in its present mode"
            raise DeviceError("camera", problem, "Check the name, and the camera's manual")
        present = self._link.read(name)
        wanted = _as_kind_of(present, wanted, name)
        # A locked feature that is already right is no fault.
        if present == wanted:
            return
        self._check_allowed(name, wanted)
        try:
            self._link.write(name, wanted)
        except self._link.sdk_error as error:
            if _agree(self._link.read(name), wanted, tolerance):
                return
            raise DeviceError("camera", f"refused {name} = {wanted} ({error})", _REMEDY) from None
        if not _agree(found := self._link.read(name), wanted, tolerance):
            raise DeviceError("camera", f"ignored {name} = {wanted}: it reads {found}", _REMEDY)

    def set_if_present(self, name: str, wanted: Value, tolerance: float = 0.0) -> None:
        if self._link.has(name):
            self.set(name, wanted, tolerance)

    def prefer(self, name: str, wanted: Value) -> None:
        """For features that cannot change a frame unnoticed, and that some modes lock."""
        with contextlib.suppress(DeviceError):
            self.set(name, wanted)

    def set_nearest(self, name: str, wanted: float, tolerance: float = 0.0) -> None:
        low, high = self._link.bounds(name)
        self.set(name, min(max(wanted, low), high), tolerance)

    def _check_allowed(self, name: str, wanted: Value) -> None:
        if isinstance(wanted, bool):
            return
        if isinstance(wanted, str):
            choices = self._link.choices(name)
            if choices and wanted not in choices:
                problem = f"has no {name} called {wanted}"
                raise DeviceError("camera", problem, f"It offers {', '.join(choices)}")
            return
        low, high = self._link.bounds(name)
        if not low <= wanted <= high:
            problem = f"cannot set {name} to {wanted:g}"
            raise DeviceError("camera", problem, f"Choose a value from {low:g} to {high:g}")


def _as_kind_of(present: Value, wanted: Value, name: str) -> Value:
    """Makers disagree on whether a switch is a Boolean, an integer or an enumeration."""
    if isinstance(present, str) and isinstance(wanted, bool):
        return "On" if wanted else "Off"
    if isinstance(present, str):
        return str(wanted)
    if isinstance(present, bool) and wanted in ("On", "Off"):
        return wanted == "On"
    if isinstance(wanted, str) or type(present)(wanted) != wanted:
        problem = f"cannot set {name} to {wanted!r}"
        raise DeviceError("camera", problem, f"Give a value of the same kind as {present!r}")
    return type(present)(wanted)


def _agree(found: Value, wanted: Value, tolerance: float) -> bool:
    if isinstance(found, float) and isinstance(wanted, float):
        return math.isclose(found, wanted, rel_tol=_RELATIVE_TOLERANCE, abs_tol=tolerance)
    return found == wanted

"""How closely a good part's fringes run in one view: from the mesh, and from the reference."""

from collections.abc import Sequence

import cv2
import numpy as np

from cell.inspection.exposure import FaceRoi
from cell.inspection.phase import rates_mm_per_px
from cell.inspection.pixels import SPARSE, Floats, Mask, blur, dilate, local_mean, quantile, typical
from cell.inspection.shading import ShadingLattice, solve
from cell.inspection.sliding import find_shift, slid

_LENS_BLUR_PX = 0.8
"""The mesh's creases are sharper than any frame's."""
_BEYOND_PX = 4
_CURVING_OVER_FLAT, _TIGHT_OVER_FLAT = 2, 3
_BESIDE_CURVES_PX = 16
_MOST_DEPARTURE = 0.42
"""Of the expected rate."""
_MOST_BLUR_PX = 1.5
"""Contrast that a wider blur takes is not given back."""


class ExpectedFringes:
    def __init__(
        self, crop: FaceRoi, departures_rad: Sequence[Floats], periods: tuple[float, float]
    ) -> None:
        self._crop, surface = crop, crop.surface
        size_mm = surface.viewpoint.lcd_size_mm
        self._fringes_per_mm = np.divide(periods, size_mm, dtype=np.float32)
        departing = rates_mm_per_px(departures_rad, periods, size_mm)
        meshed = expected = [np.zeros_like(departing[0])] * 4
        self.scale_errors = [0.0, 0.0]
        """By what share the fringes are finer than the mesh has them, across and down the LCD."""
        self.scale_error_on_a_curve: float | None = None
        """Where the curve is so tight that a bowed part would hardly change it."""
        curving = np.zeros_like(crop.on_face)
        if not surface.is_plane:
            meshed = [
                np.gradient(each * np.float32(length_mm), axis=axis)
                for each, length_mm in zip(surface.screen, size_mm, strict=True)
                for axis in (1, 0)
            ]
            expected = self._as_a_lens_sees(meshed)
            self.scale_errors = [
                _excess(departing[pair], meshed[pair], crop.on_face)
                for pair in (slice(0, 2), slice(2, 4))
            ]
            flat_mm_per_px = 2 * surface.pixel_mm
            per_px = [cv2.magnitude(*meshed[n : n + 2]) for n in (0, 2)]
            curving = crop.on_face & (np.maximum(*per_px) > _CURVING_OVER_FLAT * flat_mm_per_px)
            rates = [typical(each, crop.on_face) for each in per_px]
            if max(rates) > _TIGHT_OVER_FLAT * flat_mm_per_px:
                self.scale_error_on_a_curve = self.scale_errors[int(np.argmax(rates))]
        if crop.reference:
            expected = list(map(np.add, expected, crop.reference.per_px))
        self.shift = None
        # On the flat, a bead of paint that is fuller than the reference's would pass for a shift.
        if curving.any():
            near = dilate(curving, _BESIDE_CURVES_PX) & crop.on_face
            self.shift = find_shift(list(map(np.add, meshed, departing)), expected, near)
        self._per_px = [slid(each, self.shift) for each in expected]
        self.usual_per_px: list[Floats] = list(map(np.subtract, self._per_px, meshed))

    @property
    def run_as_measured(self) -> bool:
        return max(map(abs, self.scale_errors)) < _MOST_DEPARTURE

    def uncrowded(self, amplitudes: Sequence[Floats]) -> list[Floats]:
        """Each direction's amplitude, with what the lens takes from crowded fringes given back."""
        if self._crop.surface.is_plane:
            return list(amplitudes)
        samples, restored = ShadingLattice(self._crop.on_face, self._crop.shading_terms), []
        for axis, amplitude in enumerate(amplitudes):
            rate = cv2.magnitude(*self._per_px[2 * axis : 2 * axis + 2])
            frequency = np.minimum(rate * self._fringes_per_mm[axis], 0.25)
            # A Gaussian lens of width σ leaves exp(−σ² × this) of the contrast.
            loss = np.float32(2 * np.pi**2) * frequency * frequency
            logs = np.log(amplitude[samples.at] + 0.1)
            logs -= quantile(logs, 0.5)
            terms, misfit = np.vstack([samples.terms, -loss[samples.at]]), logs
            for tolerance in (1, 0.4, 0.2):
                fitted = solve(terms, logs, np.maximum(1 - (misfit / tolerance) ** 2, 0) ** 2)
                misfit = logs - fitted @ terms
            variance_px2 = np.float32(np.clip(fitted[-1], 0.3, _MOST_BLUR_PX**2))
            restored.append(amplitude * np.exp(variance_px2 * loss))
        return restored

    def _as_a_lens_sees(self, rates: Sequence[Floats]) -> list[Floats]:
        """Blurred, and carried on a little beyond the surface, so that they may be slid."""
        weight = cv2.erode(self._crop.surface.mask.view(np.uint8), np.ones((3, 3), np.uint8))
        inside = (weight > 0) & self._crop.on_face
        share, seen = blur(inside.astype(np.float32), _LENS_BLUR_PX) + np.float32(1e-3), []
        for rate in rates:
            beyond = local_mean(rate, inside, _BEYOND_PX)
            seen.append((blur(rate * inside, _LENS_BLUR_PX) + np.float32(1e-3) * beyond) / share)
        return seen


def _excess(departing: Sequence[Floats], meshed: Sequence[Floats], mask: Mask) -> float:
    """The mean of the departure along the mesh's own rate, over that rate."""
    x, y, along_x, along_y = (plane[SPARSE][mask[SPARSE]] for plane in (*departing, *meshed))
    shares = (x * along_x + y * along_y) / (along_x * along_x + along_y * along_y + 1e-6)
    return float(shares.clip(-3, 3).sum() / max(shares.size, 1))

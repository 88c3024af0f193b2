"""Where the camera, LCD, lamps and table really are."""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from drivers.sim.arrays import Field, Transform, seeded
from drivers.sim.optics.blemishes import Blot, LcdPatch, Smear
from drivers.sim.optics.kinematics import shift, turn
from drivers.sim.optics.lens import SimulatedLens


@dataclass(frozen=True)
class Lamp:
    on_camera: bool
    """Its emitters are in the camera's frame if so, and otherwise in the table's at 0°."""
    emitters_mm: tuple[tuple[float, float, float], ...]
    intensity_mm2: float
    """Facing the lamp from d mm, white card is intensity/d² times as bright as the white LCD."""

    def emitters(self, from_camera: Transform, from_bench: Transform) -> list[tuple[Field, float]]:
        """The position and intensity of each, in the frame that both transforms lead to."""
        from_lamp = from_camera if self.on_camera else from_bench
        intensity = self.intensity_mm2 / len(self.emitters_mm)
        return [(from_lamp @ (*point, 1), intensity) for point in self.emitters_mm]


def _standard_lamps() -> dict[str, Lamp]:
    bearings = [math.tau * n / 6 for n in range(6)]
    ring = tuple((40 * math.cos(bearing), 40 * math.sin(bearing), 0.0) for bearing in bearings)
    # Far enough out to clear the head, and low enough to shine in under the LCD.
    corners = [(420.0, 420.0), (-420.0, 420.0), (-420.0, -420.0), (420.0, -420.0)]
    return {"ring": Lamp(True, ring, 1.0e5)} | {
        f"corner-{n}": Lamp(False, ((x, y, 170.0),), 7.0e5) for n, (x, y) in enumerate(corners, 1)
    }


@dataclass(frozen=True, eq=False)
class Rig:
    """The defaults are the nominal geometry, as config/sim-calibration.yaml states it."""

    lens: SimulatedLens = field(default_factory=SimulatedLens)
    flange_from_camera: Transform = field(
        default_factory=lambda: shift(0, 105, 83.5) @ turn("x", 30)
    )
    flange_from_lcd: Transform = field(
        default_factory=lambda: shift(-238, 11, 85.8) @ turn("x", 150)
    )
    """The origin is the picture's top-left corner, and z points into the panel."""
    base_from_table: Transform = field(default_factory=lambda: shift(850, 0, 0) @ turn("z", -90))
    lcd_size_mm: tuple[float, float] = (476.0, 268.0)
    lcd_size_px: tuple[int, int] = (1920, 1080)
    lcd_gamma: float = 2.2
    driver_gamma: float = 2.2
    """The gamma for which the LCD's driver corrects its patterns."""
    lamps: dict[str, Lamp] = field(default_factory=_standard_lamps)
    on_lens: tuple[Smear | Blot, ...] = ()
    lcd_patches: tuple[LcdPatch, ...] = ()

    def blemished(self, blemish: Smear | Blot | LcdPatch) -> "Rig":
        if isinstance(blemish, LcdPatch):
            return replace(self, lcd_patches=(*self.lcd_patches, blemish))
        return replace(self, on_lens=(*self.on_lens, blemish))

    def with_lcd_moved(self, x_mm: float = 0, y_mm: float = 0, z_mm: float = 0) -> "Rig":
        """Along the flange's axes, whose z points towards the part."""
        return replace(self, flange_from_lcd=shift(x_mm, y_mm, z_mm) @ self.flange_from_lcd)

    def as_built(self, seed: int) -> "Rig":
        """This geometry, off by what a good calibration leaves behind."""
        rng = seeded("rig", seed)
        scale = 1 + rng.uniform(-4e-4, 4e-4)
        lens = replace(
            self.lens,
            fx_px=self.lens.fx_px * scale,
            fy_px=self.lens.fy_px * scale,
            cx_px=self.lens.cx_px + rng.uniform(-0.25, 0.25),
            cy_px=self.lens.cy_px + rng.uniform(-0.25, 0.25),
            focus_mm=self.lens.focus_mm + rng.uniform(-12, 12),
        )
        return replace(
            self,
            lens=lens,
            flange_from_camera=self.flange_from_camera @ _nudge(rng, 0.1, 0.02),
            flange_from_lcd=self.flange_from_lcd @ _nudge(rng, 0.5, 0.1),
            base_from_table=self.base_from_table @ _nudge(rng, 0.1, 0.02),
            lcd_gamma=self.lcd_gamma + rng.uniform(-0.08, 0.08),
        )

    def uncalibrated(self, seed: int) -> "Rig":
        """This geometry as drawings and data sheets give it: off by millimetres and degrees."""
        rng = seeded("uncalibrated rig", seed)
        k1, k2, p1, p2, k3 = self.lens.distortion
        scale = 1 + rng.uniform(-0.02, 0.02)
        lens = replace(
            self.lens,
            fx_px=self.lens.fx_px * scale,
            fy_px=self.lens.fy_px * scale,
            cx_px=self.lens.cx_px + rng.uniform(-8, 8),
            cy_px=self.lens.cy_px + rng.uniform(-8, 8),
            distortion=(k1 + rng.uniform(-0.03, 0.03), k2 + rng.uniform(-0.02, 0.02), p1, p2, k3),
        )
        return replace(
            self,
            lens=lens,
            flange_from_camera=self.flange_from_camera @ _nudge(rng, 3, 1),
            flange_from_lcd=self.flange_from_lcd @ _nudge(rng, 5, 1.5),
            base_from_table=self.base_from_table @ _nudge(rng, 3, 0.7),
            lcd_gamma=self.lcd_gamma + rng.uniform(-0.4, 0.4),
        )


def _nudge(rng: np.random.Generator, most_mm: float, most_deg: float) -> Transform:
    transform = shift(*rng.uniform(-most_mm, most_mm, 3))
    for axis in "xyz":
        transform = transform @ turn(axis, rng.uniform(-most_deg, most_deg))
    return transform

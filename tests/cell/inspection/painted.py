"""Parts in a chosen paint, and their figures through the real inspector."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np

from cell.inspection.inspector import PartInspector
from drivers.sim.surface.finishes import SurfaceFinish
from tests.cell.inspection.gauged import silent_networks


def repainted(part, peel_mrad=0.7, gloss=1, albedo=None, tint=(1, 1, 1), blur_mm=2):
    """With nothing left to chance but the texture, the dust and the smudges."""

    def changed(finish):
        return replace(
            finish,
            orange_peel_mrad=peel_mrad,
            lobe=replace(finish.lobe, reflectance=0.0435 * gloss),
            albedo=tuple(a * b for a, b in zip(albedo or finish.albedo, tint, strict=True)),
            mirror_blur_mm=blur_mm,
        )

    return replace(part, sides=tuple(replace(s, finish=changed(s.finish)) for s in part.sides))


def inspector_of(recipe, calibration, reference=None):
    """Its networks pass everything."""

    def begin_face(shape):
        return SimpleNamespace(add=lambda view: None, evidence=lambda: silent_networks(shape))

    lights = {light.name: light.signature() for light in recipe.lights}
    manifest = SimpleNamespace(lights=lights, mm_per_px=0.25, kinds=["scratch"])
    bundle = SimpleNamespace(manifest=manifest)
    detector = SimpleNamespace(bundle=bundle, reference=reference, begin_face=begin_face)
    return PartInspector(recipe, calibration, detector)


def judged(recipe, calibration, captures, reference=None):
    inspector = inspector_of(recipe, calibration, reference)
    for capture in captures:
        inspector.add(capture)
    return inspector.finish()


def rippled(part, wavelength_mm, amplitude_um, angle_rad=0.5):
    """With a sine wave over its paint, of which the simulator knows nothing."""
    along_x, along_y = np.float32([np.cos(angle_rad), np.sin(angle_rad)])
    per_mm = np.float32(2 * np.pi / wavelength_mm)

    class Rippled(SurfaceFinish):
        def texture(self, x_mm, y_mm):
            slope_x, slope_y, mottle = super().texture(x_mm, y_mm)
            slope = (
                amplitude_um / 1000 * per_mm * np.cos(per_mm * (along_x * x_mm + along_y * y_mm))
            )
            return slope_x + along_x * slope, slope_y + along_y * slope, mottle

    sides = (replace(side, finish=Rippled(**vars(side.finish))) for side in part.sides)
    return replace(part, sides=tuple(sides))

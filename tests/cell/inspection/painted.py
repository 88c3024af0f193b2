"""Parts in a chosen paint, and their figures through the real inspector."""

from dataclasses import replace
from types import SimpleNamespace

from cell.inspection.inspector import PartInspector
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

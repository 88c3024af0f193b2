"""Whether a recipe, a calibration and a bundle can work together."""

import math
from collections.abc import Sequence
from difflib import get_close_matches

from cell.configuration.calibration import Calibration
from cell.configuration.documents import suggest
from cell.configuration.lights import PhaseShiftLight, StripeLight
from cell.configuration.recipe import Recipe
from cell.configuration.standard import GAUGE_KINDS, kind_and_measure
from cell.inspection.capture import CannotInspect
from cell.inspection.grid import DEFAULT_MM_PER_PX, grid_shape
from cell.inspection.paint.limits import lacking_reference
from cell.inspection.registration.turn_over import unprovable_turns
from cell.inspection.view_reference import require_learned_for
from models.runtime.bundle import Bundle, BundleError
from models.runtime.manifest import Manifest
from models.runtime.reference import read_reference

MAX_GRID_PIXELS = 40_000_000


def bundle_mismatches(recipe: Recipe, calibration: Calibration | None, bundle: Bundle) -> list[str]:
    """Of its networks, and of its reference if it has one. Raises BundleError."""
    problems = mismatches(recipe, calibration, bundle.manifest)
    if problems:
        return problems
    if (reference := read_reference(bundle)) is not None:
        try:
            require_learned_for(reference, recipe, bundle.manifest.mm_per_px or DEFAULT_MM_PER_PX)
        except CannotInspect as error:
            return [str(error)]
    return [f"{each}. Run `cell learn`" for each in lacking_reference(recipe, reference)]


def mismatches(recipe: Recipe, calibration: Calibration | None, manifest: Manifest) -> list[str]:
    """Every reason why they may not run; empty if they may."""
    problems = []
    supplied = {light.name: light.signature() for light in recipe.lights}
    if supplied != manifest.lights:
        problems.append(
            f"The bundle judges the lights {_listed(manifest.lights)},"
            f" but recipe {recipe.name} supplies {_listed(supplied)}"
        )
    for face in recipe.faces():
        if face.outline is None:
            if manifest.mm_per_px is not None:
                problems.append(
                    f"The bundle needs calibrated views of a face with an outline,"
                    f" but face {face.name} is a plain photograph"
                )
        elif manifest.mm_per_px is None:
            problems.append(
                f"The bundle was trained on plain photographs, but face {face.name} has an outline"
            )
        elif math.prod(grid_shape(face, manifest.mm_per_px)) > MAX_GRID_PIXELS:
            problems.append(
                f"Face {face.name} is over {MAX_GRID_PIXELS * manifest.mm_per_px**2 / 1e6:g} m²;"
                " divide it into smaller faces"
            )
    if any(side.has_geometry for side in recipe.sides):
        fringed = any(isinstance(light, PhaseShiftLight | StripeLight) for light in recipe.lights)
        if calibration is None:
            problems.append(
                f"Recipe {recipe.name} has faces with outlines, which need a calibration"
            )
        elif fringed and calibration.display is None:
            problems.append(
                f"Recipe {recipe.name} shows fringes, but the calibration has no display"
            )
    return problems or unknown_kinds(recipe, manifest.kinds) or unprovable_turns(recipe)


def unknown_kinds(recipe: Recipe, trained: Sequence[str]) -> list[str]:
    """A limit for a kind that nothing reports would hold no flaw, and so pass every part."""
    needing_fringes = [kind for kind in GAUGE_KINDS if kind not in ("scratch", "lack_of_paint")]
    known = list(dict.fromkeys([*GAUGE_KINDS, *trained]))
    problems: dict[str, str] = {}
    for face in recipe.faces():
        for key in (key for limits in face.all_limits() for key in limits.stated()):
            kind, _ = kind_and_measure(key)
            if kind not in known:
                problem = f"neither the gauge nor the bundle knows {kind}. {suggest(kind, known)}"
            elif kind in needing_fringes and kind not in trained and not recipe.measures_relief:
                problem = f"without a phase_shift light, the gauge finds no {kind}"
            else:
                continue
            problems.setdefault(kind, f"{key} on face {face.name}: {problem}")
    return list(problems.values())


def misspelled_kinds(recipe: Recipe) -> list[str]:
    """For a recipe whose bundle may not be trained yet: only what is nearly a known kind."""
    try:
        trained = Bundle.open(recipe.models).manifest.kinds
    except BundleError:
        trained = []
    limits = (each for face in recipe.faces() for each in face.all_limits())
    named = {standard.kind for each in limits for standard in each.standards()}
    known = [*GAUGE_KINDS, *trained]
    to_come = [
        kind
        for kind in named
        if kind in known or not get_close_matches(kind.lower(), known, cutoff=0.8)
    ]
    return unknown_kinds(recipe, [*trained, *to_come])


def _listed(lights: dict[str, str]) -> str:
    return ", ".join(f"{name} ({signature})" for name, signature in lights.items())

"""Whether a bundle and a recipe fit a sample."""

import math
from collections.abc import Mapping

from cell.configuration.faces import Face
from cell.configuration.recipe import Recipe
from cell.inspection.grid import grid_shape
from models.data.entries import Entry
from models.data.images import DataError
from models.data.stored import LabelledSample
from models.runtime.manifest import Manifest
from models.sample import Sample


def require_suitable(entry: Entry, labelled: LabelledSample, manifest: Manifest) -> None:
    """A bundle may judge only some of a sample's lights."""
    pitch = labelled.sample.mm_per_px
    same_pitch = math.isclose(pitch or 0, manifest.mm_per_px or 0, rel_tol=0.01)
    if not same_pitch or not manifest.lights.items() <= labelled.lights.items():
        raise DataError(
            f"{entry.image}: it is {_described(labelled.lights, pitch)}, but the bundle needs"
            f" {_described(manifest.lights, manifest.mm_per_px)}"
        )


def face_in_recipe(entry: Entry, sample: Sample, recipe: Recipe | None) -> Face | None:
    """None where there are no limits to apply."""
    if recipe is None or sample.mm_per_px is None:
        return None
    faces = [
        face
        for face in recipe.faces()
        if face.outline and grid_shape(face, sample.mm_per_px) == sample.grid_shape
    ]
    if len(faces) > 1:
        faces = [face for face in faces if entry.image.name.endswith(f"-{face.name}")]
    if not faces:
        raise DataError(
            f"{entry.image}: it matches no one face of recipe {recipe.name}. It needs that face's"
            " size and, if several have it, a folder name that ends in -<face>"
        )
    return max(faces, key=lambda face: len(face.name))


def _described(lights: Mapping[str, str], mm_per_px: float | None) -> str:
    what = f"a face at {mm_per_px:g} mm a pixel" if mm_per_px else "a plain photograph"
    return f"{what} under {', '.join(f'{name} ({kind})' for name, kind in lights.items())}"

"""The mesh of a recipe's part, as each side lies on the table."""

from functools import lru_cache

from cell.configuration.cad import KeptMesh
from cell.configuration.faces import Face
from cell.configuration.recipe import Recipe, RecipeSide
from cell.geometry.mesh import Mesh, sheets


def mesh_of(recipe: Recipe, side: RecipeSide) -> Mesh:
    """A part without a mesh of its own is made of the side's faces."""
    if recipe.mesh is None:
        return _sheets_of(side.faces)
    return _lying(recipe.mesh, turned_over=side.name != recipe.sides[0].name)


@lru_cache(maxsize=16)
def _sheets_of(faces: tuple[Face, ...]) -> Mesh:
    return sheets((face.surface(), face.pose.matrix()) for face in faces)


@lru_cache(maxsize=8)
def _lying(kept: KeptMesh, turned_over: bool) -> Mesh:
    mesh = Mesh(*kept.arrays())
    return mesh.turned_over() if turned_over else mesh

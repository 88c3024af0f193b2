"""A face's chart, on which its views meet, with the areas that the recipe marks on it."""

from functools import cached_property, lru_cache

from cell.configuration.faces import Face
from cell.configuration.recipe import Recipe
from cell.configuration.surface import mesh_of
from cell.geometry.chart import Chart, chart_shape
from cell.geometry.mesh import Mesh
from cell.inspection.pixels import Mask

DEFAULT_MM_PER_PX = 0.25


def grid_shape(face: Face, mm_per_px: float) -> tuple[int, int]:
    return chart_shape(face.surface(), mm_per_px)


class FaceGrid(Chart):
    def __init__(self, face: Face, mm_per_px: float, mesh: Mesh | None = None) -> None:
        if face.curved and mesh is None:
            raise ValueError(f"face {face.name} is curved, so its grid needs the mesh")
        under, top_mm = (mesh, face.curved.top_mm) if face.curved else (None, 0)
        super().__init__(face.surface(), face.pose.matrix(), mm_per_px, under, top_mm)
        self.face = face
        self.inspected = self.fill(face.inspected())
        self.zone_masks = {
            zone.name: self.fill(zone.polygon()) for zone in face.zones if zone.limits
        }
        # Slightly more than must be covered, so that rounding at the border uncovers nothing.
        self.shown = self.fill(face.inspected().buffer(max(face.edge_margin_mm / 3, 2 * mm_per_px)))

    @cached_property
    def own(self) -> Mask:
        """What must be covered, and where a flaw counts. The rest of `inspected` is overlap."""
        return self.fill(self.face.own()) if self.face.curved else self.inspected


@lru_cache(maxsize=256)
def grid_of(face: Face, mm_per_px: float, mesh: Mesh | None = None) -> FaceGrid:
    return FaceGrid(face, mm_per_px, mesh)


def grids_of(recipe: Recipe, mm_per_px: float) -> dict[str, FaceGrid]:
    """By name, for every face that is not a photograph."""
    return {
        face.name: grid_of(face, mm_per_px, mesh_of(recipe, side))
        if face.curved
        else grid_of(face, mm_per_px)
        for side in recipe.sides
        for face in side.faces
        if face.outline
    }

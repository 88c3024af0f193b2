"""A face's paint on coarse tiles, from which any area's figures can be summed."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from cell.inspection.grid import FaceGrid
from cell.inspection.pixels import Floats, Mask, shrink

TILE_PX = 16
"""In cells of the face's grid."""


@dataclass(frozen=True)
class PaintTiles:
    """NaN marks what was not measured."""

    peel_mrad2: Floats
    """Bands × rows × columns: the mean square of the slope along one direction."""
    gloss: Floats
    """The fringes' amplitude, in grey levels a millisecond."""
    rgb: Floats
    """Rows × columns × 3, in grey levels a millisecond."""


@dataclass(frozen=True)
class TileLayout:
    area_scale: Floats
    """On the surface, over that in the chart's plane."""
    area_mm2: Floats
    """Zero where the face does not answer for the tile."""
    zones: dict[str, Mask]
    outside_zones: Mask


def tiles_of(grid: FaceGrid) -> tuple[int, int]:
    return -(-grid.shape[0] // TILE_PX), -(-grid.shape[1] // TILE_PX)


def in_whole_tiles(image: Floats | Mask) -> Floats:
    padding = [(0, -size % TILE_PX) for size in image.shape]
    return np.pad(image.astype(np.float32, copy=False), padding)


def tile_centres(grid: FaceGrid) -> Floats:
    """Rows × columns × 2, in cells."""
    tiles = np.dstack([*np.indices(tiles_of(grid), np.float32)[::-1]])
    return np.asarray(tiles * TILE_PX + (TILE_PX - 1) / 2, np.float32)


@lru_cache(maxsize=512)
def layout_of(grid: FaceGrid) -> TileLayout:
    """A tile on a zone's border is neither the zone's nor the face's, though it is the part's."""

    def share(mask: Mask) -> Floats:
        return shrink(in_whole_tiles(mask), TILE_PX)

    own, scale = share(grid.own), grid.area_scale(tile_centres(grid)).astype(np.float32)
    area_mm2 = own * (own >= 0.5) * scale * np.float32(TILE_PX * grid.mm_per_px) ** 2
    zones = {name: share(mask) for name, mask in grid.zone_masks.items()}
    outside = sum(zones.values(), np.zeros_like(own)) < 0.1
    return TileLayout(scale, area_mm2, {name: of > 0.9 for name, of in zones.items()}, outside)

"""T-blocks: warp each view's features into a tile of the face's grid, and merge them."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from models.networks.layers import channels_last
from models.runtime.warping import WHOLE_VOTE


@dataclass(frozen=True)
class Tile:
    view_from_tile: Tensor
    """Batch × views × 3 × 3, between pixels. Depth is positive in front of the camera."""
    ys: Tensor
    xs: Tensor
    """The tile's pixel coordinates, 0, 1, 2…, which also give an exported graph its size."""


def with_validity(features: Tensor, valid: Tensor, stride_px: int) -> Tensor:
    """Puts each cell's validity in front as a channel, and zeroes the cells that have none.

    A cell is valid if a valid pixel interpolates from it, so no valid pixel goes without a vote.
    """
    if stride_px > 1:
        valid = functional.max_pool2d(valid, 2 * stride_px - 1, stride_px, stride_px - 1)
    return torch.cat([valid, features * valid], dim=1)


def warp(features: Tensor, stride_px: int, tile: Tile, tile_stride_px: int) -> Tensor:
    """Samples batch × views × channels × rows × columns at the centres of the tile's cells."""
    batch, views, channels, rows, columns = features.shape
    centre = (tile_stride_px - 1) / 2
    ys = tile.ys[::tile_stride_px, None] + centre
    xs = tile.xs[None, ::tile_stride_px] + centre
    matrix = tile.view_from_tile.reshape(-1, 3, 3, 1, 1)
    x, y, depth = (
        matrix[:, row, 0] * xs + (matrix[:, row, 1] * ys + matrix[:, row, 2]) for row in range(3)
    )
    scale = (2 / stride_px) / depth.clamp(min=1e-6)
    grid = torch.stack([(x * scale + 1) / columns - 1, (y * scale + 1) / rows - 1], dim=-1)
    warped = functional.grid_sample(features.flatten(0, 1), grid.clamp(-3, 3), align_corners=False)
    return warped.reshape(batch, views, channels, warped.shape[2], warped.shape[3])


def votes(warped: Tensor) -> tuple[Tensor, Tensor]:
    """Each view's vote from 0 to 1, and its features times that vote."""
    weight = warped[:, :, :1]
    scale = 1 / weight.clamp(min=WHOLE_VOTE)
    return weight * scale, warped[:, :, 1:] * scale


def merge(warped: Tensor) -> Tensor:
    """The mean and the maximum over the views that see each place. Features are not negative.

    The maximum keeps a scratch that one view shows; the mean tells it from a glint.
    """
    vote, features = votes(warped)
    if warped.shape[1] == 1:
        return torch.cat([channels_last(features.squeeze(1))] * 2, dim=1)
    mean = features.sum(dim=1) / vote.sum(dim=1).clamp(min=1)
    return torch.cat([channels_last(mean), channels_last(features.amax(dim=1))], dim=1)

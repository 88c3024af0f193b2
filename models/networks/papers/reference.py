"""The paper's common frame: the image plane of one of the views."""

import torch
from torch import Tensor

from models.networks.tblock import Tile

_MARGIN_PX = 1
# Past these, a view is too slanted or too near to be a frame, and the face's grid serves instead.
_MAX_SPAN = 2.0
_MIN_AREA = 0.1


def reference_frame(tile: Tile, alignment_px: int) -> tuple[Tile, Tensor]:
    """The part of the first view's image plane that shows the tile, and the way into it.

    It runs on past that view's borders, so that places which only other views see are judged too.
    """
    first = tile.view_from_tile[:, 0]
    identity = torch.eye(3, device=first.device)
    corners = _corners(tile)
    projected = _product(first, corners)
    points = projected[:, :2] / projected[:, 2:].clamp(min=1e-6)
    span = (points.amax(dim=2) - points.amin(dim=2)).amax(dim=1)
    least_area = (_determinant(first).abs()[:, None] / projected[:, 2] ** 3).amin(dim=1)
    usable = (projected[:, 2].amin(dim=1) > 0) & (span < _MAX_SPAN * corners.max())
    usable = (usable & (least_area > _MIN_AREA))[:, None, None]
    plane_from_tile = torch.where(usable, first, identity)
    points = torch.where(usable, points, corners[:, :2])

    origin = points.amin(dim=2, keepdim=True).floor() - _MARGIN_PX
    size = (points - origin).amax(dim=(0, 2)) + 1 + _MARGIN_PX
    size = (size / alignment_px).ceil() * alignment_px
    depth_row = plane_from_tile[:, 2:]
    frame_from_tile = torch.cat([plane_from_tile[:, :2] - origin * depth_row, depth_row], dim=1)
    view_from_frame = _product(tile.view_from_tile, _inverse(frame_from_tile)[:, None])
    xs, ys = (torch.arange(size[axis].long(), device=size.device).float() for axis in (0, 1))  # type: ignore[call-overload]
    return Tile(view_from_frame, ys, xs), frame_from_tile


def _corners(tile: Tile) -> Tensor:
    right, bottom, zero = tile.xs[-1], tile.ys[-1], tile.xs[0]
    xs, ys = torch.stack([zero, right, zero, right]), torch.stack([zero, zero, bottom, bottom])
    return torch.stack([xs, ys, torch.ones_like(xs)])[None]


def _product(left: Tensor, right: Tensor) -> Tensor:
    """A GPU's matrix product may shorten its floats, which would move pixels."""
    return (left.unsqueeze(-1) * right.unsqueeze(-3)).sum(dim=-2)


def _cofactors(matrix: Tensor) -> Tensor:
    def rolled(rows: int, columns: int) -> Tensor:
        return matrix.roll((-rows, -columns), (1, 2))

    return rolled(1, 1) * rolled(2, 2) - rolled(1, 2) * rolled(2, 1)


def _determinant(matrix: Tensor) -> Tensor:
    return (matrix * _cofactors(matrix))[:, 0].sum(dim=1)


def _inverse(matrix: Tensor) -> Tensor:
    """ONNX has no operator for it."""
    return _cofactors(matrix).transpose(1, 2) / _determinant(matrix)[:, None, None]

"""MV-UNet as published: a UNet encoder for every view, T-blocks, and one UNet decoder."""

import torch
from segmentation_models_pytorch.decoders.unet.decoder import UnetDecoder
from segmentation_models_pytorch.encoders import get_encoder
from torch import Tensor, nn

from models.networks.papers.imagenet import (
    StackedLightsEncoder,
    half_precision_in_training,
    normalised,
)
from models.networks.papers.mono import FLAW_PRIOR_LOGIT
from models.networks.tblock import Tile, merge, warp, with_validity

STRIDES_PX = (2, 4, 8, 16, 32)
_ENCODER_CHANNELS = (64, 64, 128, 256, 512)
_DECODER_CHANNELS = (256, 128, 64, 32, 16)
_MARGIN_PX = 1
# Past these, a view is too slanted or too near to be a frame, and the face's grid serves instead.
_MAX_SPAN = 2.0
_MIN_AREA = 0.1


class Encoder(nn.Module):
    """Gives the view's validity, then the ResNet's five scales, each led by its own."""

    def __init__(self, backbone: str, lights: int) -> None:
        super().__init__()
        resnet = get_encoder(backbone.partition(".")[0], in_channels=3 * lights, weights=None)
        self.trunk = StackedLightsEncoder(backbone, resnet)

    def forward(self, images: Tensor, valid: Tensor) -> tuple[Tensor, ...]:
        pixels = normalised(images, valid).flatten(1, 2)
        with half_precision_in_training(self, pixels):
            scales = self.trunk(pixels)
        valid = valid[:, None].float()
        return valid, *(
            with_validity(features.float(), valid, stride)
            for features, stride in zip(scales, STRIDES_PX, strict=True)
        )


class Decoder(nn.Module):
    def __init__(self, kinds: int, in_reference_view: bool) -> None:
        super().__init__()
        self._in_reference_view = in_reference_view
        merged_channels = [2 * channels for channels in _ENCODER_CHANNELS]
        self.decoder = UnetDecoder([0, *merged_channels], _DECODER_CHANNELS)
        self.head = nn.Conv2d(_DECODER_CHANNELS[-1], 1 + kinds, 3, padding=1)
        self.head.get_parameter("bias").data[0] = FLAW_PRIOR_LOGIT

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        valid, *scales = inputs[:-3]
        tile = Tile(*inputs[-3:])
        seen = warp(valid, 1, tile, 1).amax(dim=1)
        if not self._in_reference_view:
            return seen, self._decode(scales, tile)
        frame, frame_from_tile = reference_frame(tile, STRIDES_PX[-1])
        logits = self._decode(scales, frame)
        back = Tile(frame_from_tile[:, None], tile.ys, tile.xs)
        return seen, warp(logits[:, None], 1, back, 1)[:, 0]

    def _decode(self, scales: list[Tensor], frame: Tile) -> Tensor:
        merged = [
            merge(warp(features, stride, frame, stride))
            for features, stride in zip(scales, STRIDES_PX, strict=True)
        ]
        # The decoder reads only the size of its first input.
        canvas = torch.outer(frame.ys, frame.xs)[None, None]
        with half_precision_in_training(self, canvas):
            logits: Tensor = self.head(self.decoder([canvas, *merged]))
        return logits.float()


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

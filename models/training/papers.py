"""How the two papers train their networks: optimiser, augmentation and plain cross-entropy.

Every move of a picture is also made to its homography.
"""

import math
from collections.abc import Sequence
from functools import partial

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from models.evidence import UNSEEN_LOGIT
from models.networks.papers.classifiers import TILE_PX
from models.runtime.manifest import MONO_VIEW, TILE_CLASSIFIERS, Model
from models.training.crops import (
    EXPOSED_LIGHTS,
    OUT_OF_SIGHT,
    CropPlan,
    TrainingCrop,
    in_sight,
    window_around,
)
from models.training.examples import Example
from models.training.losses import FLAW_REACH_PX, BatchLoss, any_pixel, assess_unlocated, dilated
from models.training.method import Method
from models.windows import Window, round_up

_SEGMENTER_RATE = 5e-4
_MOST_VIEWS = 8
# These two pool over their whole input, so their crops are the size of a view. Trained on less,
# FPN draws every outline too thick.
_WIDE_CROPS = ("fpn", "deeplabv3plus")
Matrix = NDArray[np.float64]
Pixels = NDArray[np.uint8]

# Each paper trains on its pictures and on distorted copies of them.
_DISTORTED_SHARE = 0.5
_ALIGNMENT_PX = 32
_VIEW_TURN_DEG = 15
_BACKGROUND_ERROR_PX = 6
# The second paper's numbers, read as Keras reads them.
_TILE_TURN_DEG = 5
_TILE_SHIFT_PX = 1.5
_TILE_ZOOM = 0.7
_TILE_SHEAR_DEG = 0.2


def paper_method(name: str) -> Method:
    if name in TILE_CLASSIFIERS:
        # The paper names no optimiser. The CNN's dense layer has 93,312 inputs, so it steps gently.
        return Method(
            head_rate=1e-4 if name == "cnn" else 1e-3,
            trunk_rate=1e-4,
            weight_decay=0,
            crop_px=TILE_PX,
            gpu_crops=16,
            cpu_crops=8,
            cut=cut_tile,
            assess_located=assess_tiles,
            assess_unlocated=assess_unlocated_tiles,
        )
    wide = name in _WIDE_CROPS
    return Method(
        head_rate=_SEGMENTER_RATE,
        trunk_rate=_SEGMENTER_RATE,
        weight_decay=0.01,
        crop_px=640 if wide else 128,
        gpu_crops=6 if wide else 64 if name in MONO_VIEW else 32,
        cpu_crops=4 if wide else 10,
        cut=partial(cut_views, most_views=1 if name in MONO_VIEW else _MOST_VIEWS),
        assess_located=assess_pixels,
        assess_unlocated=assess_unlocated,
    )


def cut_views(example: Example, plan: CropPlan, most_views: int) -> TrainingCrop:
    """For a segmenter. The labels stay on the grid, so only the pictures are resampled."""
    random = np.random.default_rng(plan.seed)
    side_px = round_up(plan.side_px, _ALIGNMENT_PX)
    mirror = np.diag([random.choice([-1, 1]), 1])
    tile = window_around(plan.centre, side_px, example.grid_shape)
    grid_from_tile = _about_centre(tile, mirror)
    middle = grid_from_tile @ [(side_px - 1) / 2, (side_px - 1) / 2, 1]
    views, view_from_tile = [], []
    for index in random.permutation(len(example.view_from_grid)).tolist():
        x, y, depth = example.view_from_grid[index] @ middle
        if depth <= 0:
            continue
        turn_deg = random.uniform(-1, 1) * _VIEW_TURN_DEG * (random.random() < _DISTORTED_SHARE)
        top, left = (round(centre / depth - (side_px - 1) / 2) for centre in (y, x))
        around = Window(top, left, side_px, side_px)
        view_from_piece = _about_centre(around, _turn(turn_deg) @ mirror)
        piece = _resampled(example.view(index), view_from_piece, side_px, cv2.INTER_LINEAR)
        if not piece[..., -1].any():
            continue
        _recolour(piece, list(example.lights.values()), random)
        if random.random() < _DISTORTED_SHARE:
            _remove_background_badly(piece, random)
        views.append(piece)
        piece_from_grid = np.linalg.inv(view_from_piece) @ example.view_from_grid[index]
        view_from_tile.append(piece_from_grid @ grid_from_tile)
        if len(views) == most_views:
            break
    if not views:
        views = [np.zeros((side_px, side_px, 3 * len(example.lights) + 1), np.uint8)]
        view_from_tile = [OUT_OF_SIGHT]
    labels = _resampled(example.labels(), grid_from_tile, side_px, cv2.INTER_NEAREST)
    return TrainingCrop(views, view_from_tile, labels, grid_from_tile)


def cut_tile(example: Example, plan: CropPlan) -> TrainingCrop:
    """For a classifier: one tile of one view. The labels follow it, to tell if it holds a flaw."""
    random = np.random.default_rng(plan.seed)
    order = random.permutation(len(example.view_from_grid)).tolist()
    index = max(order, key=lambda view: _shows(example, view, plan.centre))
    pixels, view_from_grid = example.view(index), example.view_from_grid[index]
    x, y, depth = view_from_grid @ [*plan.centre, 1]
    tile = window_around((x / depth, y / depth), TILE_PX, pixels.shape)
    moves, shift_px = np.diag(random.choice([-1.0, 1.0], 2)), np.zeros(2)
    if random.random() < _DISTORTED_SHARE:
        zoom = np.diag(random.uniform(1 - _TILE_ZOOM, 1 + _TILE_ZOOM, 2))
        shear = np.array([[1, math.radians(random.uniform(-1, 1) * _TILE_SHEAR_DEG)], [0, 1]])
        # Without a mask, zooming in could drop the flaw and keep the label.
        zoom = zoom if example.located else np.maximum(zoom, np.eye(2))
        moves = _turn(random.uniform(-1, 1) * _TILE_TURN_DEG) @ shear @ zoom @ moves
        shift_px = random.uniform(-1, 1, 2) * _TILE_SHIFT_PX
    view_from_tile = _about_centre(tile, moves)
    view_from_tile[:2, 2] += shift_px
    grid_from_tile = np.linalg.inv(view_from_grid) @ view_from_tile
    piece = _resampled(pixels, view_from_tile, TILE_PX, cv2.INTER_LINEAR)
    labels = _resampled(example.labels(), grid_from_tile, TILE_PX, cv2.INTER_NEAREST)
    return TrainingCrop([piece], [np.eye(3)], labels, grid_from_tile)


def _shows(example: Example, view: int, place: tuple[int, int]) -> bool:
    x, y, depth = example.view_from_grid[view] @ [*place, 1]
    return bool(depth > 0) and in_sight(example.view(view), x / depth, y / depth, 1)


def _turn(angle_deg: float) -> Matrix:
    cosine, sine = math.cos(math.radians(angle_deg)), math.sin(math.radians(angle_deg))
    return np.array([[cosine, -sine], [sine, cosine]])


def _about_centre(window: Window, moves: Matrix) -> Matrix:
    """Where each pixel of a moved square window comes from."""
    centre = np.full(2, (window.rows - 1) / 2)
    moved = np.eye(3)
    moved[:2, :2], moved[:2, 2] = moves, centre - moves @ centre
    return window.image_from_window() @ moved


def _resampled(image: Pixels, image_from_piece: Matrix, side_px: int, method: int) -> Pixels:
    flags = method | cv2.WARP_INVERSE_MAP
    piece = cv2.warpPerspective(image, image_from_piece, (side_px, side_px), flags=flags)
    return np.asarray(piece, np.uint8)


def _recolour(piece: Pixels, signatures: list[str], random: np.random.Generator) -> None:
    """Brightness, contrast and colour."""
    tables = np.tile(np.arange(256.0), (piece.shape[2], 1))
    for light, signature in enumerate(signatures):
        if signature.startswith(EXPOSED_LIGHTS):
            gains = random.uniform(0.8, 1.2) * random.uniform(0.95, 1.05, (3, 1))
            channels = slice(3 * light, 3 * light + 3)
            tables[channels] = tables[channels] * gains + random.uniform(-15, 15)
    table = tables.round().clip(0, 255).astype(np.uint8).T[None]
    cv2.LUT(piece, np.ascontiguousarray(table), piece)


def _remove_background_badly(piece: Pixels, random: np.random.Generator) -> None:
    """Either cuts into the face, or leaves a rim of some background around it."""
    face = np.ascontiguousarray(piece[..., -1])
    kernel = np.ones(random.integers(2, _BACKGROUND_ERROR_PX + 2, 2), np.uint8)
    if random.random() < 0.5:
        piece[..., -1] = cv2.erode(face, kernel)
    else:
        rim = cv2.dilate(face, kernel) > face
        piece[rim] = [*random.integers(0, 256, piece.shape[2] - 1), 1]


def assess_pixels(
    _models: Sequence[Model], outputs: Sequence[Tensor], seen: Tensor, labels: Tensor
) -> BatchLoss:
    (output,) = outputs
    defect, flaw = output[:, :1], seen & (labels > 0)
    errors = functional.binary_cross_entropy_with_logits(defect, flaw.float(), reduction="none")
    errors = errors + _naming(output, labels) * flaw
    loss = (errors * seen).sum() / seen.sum().clamp(min=1)
    near = dilated(flaw.float(), FLAW_REACH_PX) > 0
    alarms = defect.detach().masked_fill(near | ~seen, UNSEEN_LOGIT)
    missed = any_pixel(flaw) & ~any_pixel(flaw & (defect > 0))
    return BatchLoss(loss, alarms, missed | any_pixel(alarms > 0))


def assess_tiles(
    _models: Sequence[Model], outputs: Sequence[Tensor], seen: Tensor, labels: Tensor
) -> BatchLoss:
    """A tile is NOK if it shows any pixel of a flaw."""
    return _assess_each_light(outputs, seen, (labels * seen).flatten(1).amax(dim=1))


def assess_unlocated_tiles(
    _model: Model, output: Tensor, seen: Tensor, defects: Tensor
) -> BatchLoss:
    """Without a mask, a tile takes its photograph's label."""
    return _assess_each_light([output], seen, defects)


def _assess_each_light(outputs: Sequence[Tensor], seen: Tensor, labels: Tensor) -> BatchLoss:
    shown = any_pixel(seen)
    area = seen.sum(dim=(2, 3)).clamp(min=1)
    defective = labels > 0
    losses, peaks = [], []
    for output in outputs:
        scores = (output * seen).sum(dim=(2, 3)) / area
        errors = functional.binary_cross_entropy_with_logits(
            scores[:, 0], defective.float(), reduction="none"
        )
        losses.append((errors + _naming(scores, labels[:, None])[:, 0] * defective) * shown)
        peaks.append(scores[:, 0])
    wrong = (torch.stack(peaks).amax(dim=0) > 0) != defective
    # One answer for a whole tile points at no place to crop again.
    no_alarms = torch.full_like(outputs[0][:, :1], UNSEEN_LOGIT)
    return BatchLoss(torch.stack(losses).sum(dim=0).mean(), no_alarms, wrong)


def _naming(output: Tensor, labels: Tensor) -> Tensor:
    """Zero where the data has one kind, as in the papers."""
    kinds = (labels[:, 0].long() - 1).clamp(min=0)
    return functional.cross_entropy(output[:, 1:], kinds, reduction="none")[:, None]

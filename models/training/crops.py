"""Cuts a tile of the grid, and the piece of each view that shows it.

Augmentation only mirrors, turns by right angles and shifts by whole pixels. No pixel is resampled,
so outlines stay exact, and each homography is composed with the same moves.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.utils.data import Dataset

from models.runtime.windows import Window
from models.training.examples import Example

Purpose = Literal["flaw", "anywhere", "lookalike", "unlocated"]

_MAX_VIEWS = 8
_VIEW_DROPOUT = 0.1
_OVERHANG_PX = 16
# Other lights are decoded or binarised, so their levels do not follow the exposure.
EXPOSED_LIGHTS = ("white", "lamps")
OUT_OF_SIGHT = np.array([[0, 0, -1000], [0, 0, -1000], [0, 0, 1.0]])


@dataclass(frozen=True)
class CropPlan:
    example: int
    centre: tuple[int, int]
    """As (x, y) on the grid."""
    side_px: int
    purpose: Purpose
    seed: int


@dataclass(frozen=True)
class Crop:
    views: list[NDArray[np.uint8]]
    """Laid out as `Example.view`."""
    view_from_tile: list[NDArray[np.float64]]
    labels: NDArray[np.uint8]
    grid_from_tile: NDArray[np.float64]


class Batch(NamedTuple):
    plans: list[CropPlan]
    images: Tensor
    valid: Tensor
    """The views of all crops, one after another."""
    slots: Tensor
    """Crops × most views: indices into those. Spare slots are out of sight."""
    view_from_tile: Tensor
    grid_from_tile: Tensor
    labels: Tensor
    """Crops × 1 × side × side: 0 for a sound pixel, else 1 + the kind's index."""
    defects: Tensor
    """The label of each crop's whole example, numbered likewise."""


def cut(example: Example, plan: CropPlan) -> Crop:
    random = np.random.default_rng(plan.seed)
    window = window_around(plan.centre, plan.side_px, example.grid_shape)
    tile_moves = random.random(3) < 0.5
    labels, grid_from_tile = _moved(example.labels(), window, tile_moves)
    middle = grid_from_tile @ [(plan.side_px - 1) / 2, (plan.side_px - 1) / 2, 1]
    views: list[NDArray[np.uint8]] = []
    view_from_tile = []
    for index in random.permutation(len(example.view_from_grid)):
        if len(views) == _MAX_VIEWS or (views and random.random() < _VIEW_DROPOUT):
            continue
        view_from_grid = example.view_from_grid[index]
        x, y, depth = view_from_grid @ middle
        pixels = example.view(int(index))
        if depth <= 0 or not _in_sight(pixels, x / depth, y / depth, plan.side_px):
            continue
        if example.mm_per_px is None and np.array_equal(view_from_grid, np.eye(3)):
            # A photograph is never at an angle to its grid.
            piece, view_from_piece = _moved(pixels, window, tile_moves)
        else:
            # Decoded channels belong to the image's axes, which therefore must not swap.
            moves = random.random(3) < (0.5, 0.5, 0)
            around = window_around((x / depth, y / depth), plan.side_px, pixels.shape)
            piece, view_from_piece = _moved(pixels, around, moves)
        views.append(_exposed_differently(piece, list(example.lights.values()), random))
        view_from_tile.append(np.linalg.inv(view_from_piece) @ view_from_grid @ grid_from_tile)
    if not views:
        views = [np.zeros((*labels.shape, 3 * len(example.lights) + 1), np.uint8)]
        view_from_tile = [OUT_OF_SIGHT]
    return Crop(views, view_from_tile, labels, grid_from_tile)


class Batches(Dataset[Batch]):
    """Indexed by plans, which are drawn in the training process and cut in any."""

    def __init__(
        self,
        examples: Sequence[Example],
        kinds: Sequence[str],
        cut: Callable[[Example, CropPlan], Crop] = cut,
    ) -> None:
        self._cut = cut
        self._examples = examples
        self._numbers = {None: 0} | {kind: number for number, kind in enumerate(kinds, 1)}

    def __getitem__(self, plans: list[CropPlan]) -> Batch:
        examples = [self._examples[plan.example] for plan in plans]
        crops = [self._cut(example, plan) for example, plan in zip(examples, plans, strict=True)]
        slots = np.zeros((len(crops), max(len(crop.views) for crop in crops)), np.int64)
        view_from_tile = np.tile(OUT_OF_SIGHT, (*slots.shape, 1, 1))
        views: list[NDArray[np.uint8]] = []
        for row, crop in enumerate(crops):
            slots[row, : len(crop.views)] = len(views) + np.arange(len(crop.views))
            view_from_tile[row, : len(crop.views)] = crop.view_from_tile
            views += crop.views
        planes = torch.from_numpy(np.stack(views))
        labels = [
            np.array([0, *map(self._numbers.get, example.kinds)], np.uint8)[crop.labels]
            for example, crop in zip(examples, crops, strict=True)
        ]
        return Batch(
            plans=plans,
            images=torch.stack(torch.split(planes[..., :-1], 3, dim=-1), dim=1),
            valid=planes[..., -1] > 0,
            slots=torch.from_numpy(slots),
            view_from_tile=torch.from_numpy(view_from_tile).float(),
            grid_from_tile=torch.from_numpy(np.stack([crop.grid_from_tile for crop in crops])),
            labels=torch.from_numpy(np.stack(labels))[:, None],
            defects=torch.tensor([self._numbers[example.entry.defect] for example in examples]),
        )


def window_around(centre: tuple[float, float], side_px: int, shape: tuple[int, ...]) -> Window:
    """Centred if it can be, but never far over an edge and never short of a small image."""

    def start(middle: float, length: int) -> int:
        spare = length - side_px
        low, high = (-_OVERHANG_PX, spare + _OVERHANG_PX) if spare > 0 else (spare, 0)
        return min(max(round(middle - (side_px - 1) / 2), low), high)

    return Window(start(centre[1], shape[0]), start(centre[0], shape[1]), side_px, side_px)


def _in_sight(pixels: NDArray[np.uint8], x: float, y: float, side_px: int) -> bool:
    half = side_px // 2
    return bool(
        Window(round(y) - half, round(x) - half, side_px, side_px).cut(pixels[..., -1]).any()
    )


def _moved(
    image: NDArray[np.uint8], window: Window, moves: NDArray[np.bool_]
) -> tuple[NDArray[np.uint8], NDArray[np.float64]]:
    """The window mirrored in x, mirrored in y and transposed, as chosen, and where it came from."""
    piece, image_from_piece = window.cut(image), window.image_from_window()
    last = window.rows - 1
    if moves[0]:
        piece = piece[:, ::-1]
        image_from_piece = image_from_piece @ [[-1, 0, last], [0, 1, 0], [0, 0, 1]]
    if moves[1]:
        piece = piece[::-1]
        image_from_piece = image_from_piece @ [[1, 0, 0], [0, -1, last], [0, 0, 1]]
    if moves[2]:
        piece = piece.swapaxes(0, 1)
        image_from_piece = image_from_piece @ [[0, 1, 0], [1, 0, 0], [0, 0, 1]]
    return np.ascontiguousarray(piece), image_from_piece


def _exposed_differently(
    piece: NDArray[np.uint8], signatures: list[str], random: np.random.Generator
) -> NDArray[np.uint8]:
    for light, signature in enumerate(signatures):
        if signature.startswith(EXPOSED_LIGHTS):
            gain, gamma = np.exp(random.uniform((-0.3, -0.15), (0.3, 0.15)))
            for channel in range(3 * light, 3 * light + 3):
                levels = 255 * np.linspace(0, 1, 256) ** gamma * gain * random.uniform(0.96, 1.04)
                piece[..., channel] = levels.round().clip(0, 255)[piece[..., channel]]
    return piece

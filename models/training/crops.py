"""Cuts a tile of the grid, and the piece of each view that shows it.

A cell's views are only mirrored and shifted by whole pixels, since their scale is calibrated and
their flaws are measured. Photographs are also zoomed, tilted and softened. Each homography follows
the moves.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.utils.data import Dataset

from models.runtime.manifest import UNFAMILIAR
from models.training.examples import Example
from models.training.synthetic_defects import synthesise_defect
from models.windows import Window

Purpose = Literal["flaw", "synthetic", "anywhere", "lookalike", "unlocated"]

_MAX_VIEWS = 8
_VIEW_DROPOUT = 0.1
_OVERHANG_PX = 16
_ZOOMED_SHARE = 0.7
_SOFTENED_SHARE = 0.2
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
class TrainingCrop:
    views: list[NDArray[np.uint8]]
    """Laid out as `Example.view`."""
    view_from_tile: list[NDArray[np.float64]]
    labels: NDArray[np.uint8]
    """Numbered as `Example.labels`; the next number marks a synthetic flaw."""
    grid_from_tile: NDArray[np.float64]


class CropBatch(NamedTuple):
    plans: list[CropPlan]
    images: Tensor
    valid: Tensor
    """The views of all crops, one after another."""
    slots: Tensor
    """Crops × most views: indices into those. Spare slots are out of sight."""
    view_from_tile: Tensor
    grid_from_tile: Tensor
    labels: Tensor
    """Crops × 1 × side × side: 0 for a sound pixel, else 1 + the kind's index.

    A synthetic flaw has the number after the last, unless it is learned as a kind.
    """
    defects: Tensor
    """The label of each crop's whole example, numbered likewise."""


def cut(example: Example, plan: CropPlan, softened_share: float = _SOFTENED_SHARE) -> TrainingCrop:
    random = np.random.default_rng(plan.seed)
    plain = example.is_photograph
    crop = (_cut_photograph if plain else _cut_views)(example, plan, random)
    if plan.purpose == "synthetic":
        _add_synthetic_defect(crop, plan.centre, 1 + len(example.kinds), random)
    for piece in crop.views:
        if plain and random.random() < softened_share:
            sigma_px = random.uniform(0.5, 1.5)
            piece[..., :-1] = cv2.GaussianBlur(piece[..., :-1], (0, 0), sigma_px)
        _expose_differently(piece, list(example.lights.values()), 0.5 if plain else 0.3, random)
    return crop


def _cut_photograph(example: Example, plan: CropPlan, random: np.random.Generator) -> TrainingCrop:
    moves = np.diag(random.choice([-1.0, 1.0], 2))
    if not example.upright and random.random() < 0.5:
        moves = moves[::-1]
    # Without a mask, zooming in could drop the flaw and keep the label.
    if plan.purpose != "unlocated" and random.random() < _ZOOMED_SHARE:
        zoom = np.exp(random.uniform(-0.3, 0.3) + random.uniform(-0.15, 0.15, 2))
        tilt = cv2.getRotationMatrix2D((0, 0), random.normal(0, 3.5), 1)[:, :2]
        moves = tilt @ np.diag(zoom) @ moves
    covered_px = round(plan.side_px * np.sqrt(abs(np.linalg.det(moves))))
    window = window_around(plan.centre, covered_px, example.grid_shape)
    middle = np.array([window.left, window.top]) + (covered_px - 1) / 2
    grid_from_tile = np.eye(3)
    grid_from_tile[:2] = np.c_[moves, middle - moves @ np.full(2, (plan.side_px - 1) / 2)]

    def resampled(image: NDArray[np.uint8], method: int, border: int) -> NDArray[np.uint8]:
        size, flags = (plan.side_px, plan.side_px), method | cv2.WARP_INVERSE_MAP
        return np.asarray(
            cv2.warpAffine(image, grid_from_tile[:2], size, None, flags, border), "u1"
        )

    piece = resampled(example.view(0), cv2.INTER_LINEAR, cv2.BORDER_REPLICATE)
    piece[..., -1] = resampled(example.view(0), cv2.INTER_NEAREST, cv2.BORDER_CONSTANT)[..., -1]
    # Interpolating 0 and 1 rounds to the true outline; between other numbers lie other kinds.
    method = cv2.INTER_LINEAR if len(example.kinds) == 1 else cv2.INTER_NEAREST
    labels = resampled(example.labels(), method, cv2.BORDER_CONSTANT)
    return TrainingCrop([piece], [np.eye(3)], labels, grid_from_tile)


def _cut_views(example: Example, plan: CropPlan, random: np.random.Generator) -> TrainingCrop:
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
        if depth <= 0 or not in_sight(pixels, x / depth, y / depth, plan.side_px):
            continue
        # Decoded channels belong to the image's axes, which therefore must not swap.
        moves = random.random(3) < (0.5, 0.5, 0)
        around = window_around((x / depth, y / depth), plan.side_px, pixels.shape)
        piece, view_from_piece = _moved(pixels, around, moves)
        views.append(piece)
        view_from_tile.append(np.linalg.inv(view_from_piece) @ view_from_grid @ grid_from_tile)
    if not views:
        views = [np.zeros((*labels.shape, 3 * len(example.lights) + 1), np.uint8)]
        view_from_tile = [OUT_OF_SIGHT]
    return TrainingCrop(views, view_from_tile, labels, grid_from_tile)


class Batches(Dataset[CropBatch]):
    """Indexed by plans, which are drawn in the training process and cut in any."""

    def __init__(
        self,
        examples: Sequence[Example],
        kinds: Sequence[str],
        cut: Callable[[Example, CropPlan], TrainingCrop] = cut,
    ) -> None:
        self._cut = cut
        self._examples = examples
        self._numbers = {None: 0, UNFAMILIAR: 1 + len(kinds)}
        self._numbers |= {kind: number for number, kind in enumerate(kinds, 1)}

    def __getitem__(self, plans: list[CropPlan]) -> CropBatch:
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
            np.array(self._numbering(example), np.uint8)[crop.labels]
            for example, crop in zip(examples, crops, strict=True)
        ]
        return CropBatch(
            plans=plans,
            images=torch.stack(torch.split(planes[..., :-1], 3, dim=-1), dim=1),
            valid=planes[..., -1] > 0,
            slots=torch.from_numpy(slots),
            view_from_tile=torch.from_numpy(view_from_tile).float(),
            grid_from_tile=torch.from_numpy(np.stack([crop.grid_from_tile for crop in crops])),
            labels=torch.from_numpy(np.stack(labels))[:, None],
            defects=torch.tensor([self._numbers[example.entry.defect] for example in examples]),
        )

    def _numbering(self, example: Example) -> list[int]:
        """A kind that is not being learned is a good part's tolerated flaw, and counts as sound."""
        return [self._numbers.get(kind, 0) for kind in (None, *example.kinds, UNFAMILIAR)]


def window_around(centre: tuple[float, float], side_px: int, shape: tuple[int, ...]) -> Window:
    """Centred if it can be, but never far over an edge and never short of a small image."""

    def start(middle: float, length: int) -> int:
        spare = length - side_px
        low, high = (-_OVERHANG_PX, spare + _OVERHANG_PX) if spare > 0 else (spare, 0)
        return min(max(round(middle - (side_px - 1) / 2), low), high)

    return Window(start(centre[1], shape[0]), start(centre[0], shape[1]), side_px, side_px)


def in_sight(pixels: NDArray[np.uint8], x: float, y: float, side_px: int) -> bool:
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


def _add_synthetic_defect(
    crop: TrainingCrop, near: tuple[int, int], label: int, random: np.random.Generator
) -> None:
    """In every view, under some of the lights: a real flaw seldom shows under all."""
    side_px = len(crop.labels)
    x, y, _ = np.linalg.solve(crop.grid_from_tile, [*near, 1])
    x, y = np.clip([x, y] + random.uniform(-1, 1, 2) * side_px / 4, 0, side_px - 1)
    flaw = synthesise_defect(side_px, complex(x, y), _on_an_edge(crop, random), random)
    crop.labels[flaw.mask] = label
    lights = crop.views[0].shape[2] // 3
    for light in random.permutation(lights)[: random.integers(1, lights + 1)]:
        for piece, view_from_tile in zip(crop.views, crop.view_from_tile, strict=True):
            image = piece[..., 3 * light : 3 * light + 3]
            image[:] = flaw.paint(image, piece[..., -1], view_from_tile)


def _on_an_edge(crop: TrainingCrop, random: np.random.Generator) -> complex:
    """A place on the tile, the likelier the more the brightness steps there."""
    piece, shape = crop.views[0], crop.labels.shape
    flags = cv2.INTER_NEAREST | cv2.WARP_INVERSE_MAP
    tile = cv2.warpPerspective(piece[..., [1, -1]], crop.view_from_tile[0], shape, flags=flags)
    green, valid = np.moveaxis(tile, -1, 0)
    levels = cv2.GaussianBlur(np.log(8.0 + green * valid), (0, 0), 3)
    weights = (np.hypot(*np.gradient(levels)) ** 2 * valid).ravel() + 1e-12
    y, x = divmod(random.choice(weights.size, p=weights / weights.sum()), shape[1])
    return complex(x, y)


def _expose_differently(
    piece: NDArray[np.uint8], signatures: list[str], spread: float, random: np.random.Generator
) -> None:
    tables = np.tile(np.arange(256.0), (piece.shape[2], 1))
    for light, signature in enumerate(signatures):
        if signature.startswith(EXPOSED_LIGHTS):
            channels = slice(3 * light, 3 * light + 3)
            gain, gamma = np.exp(random.uniform(-spread, spread, 2) * (1, 0.5))
            # A flaw that is burnt out would still be labelled.
            gain = min(gain, max(1, 210 / (piece[::4, ::4, channels].mean() + 1)))
            gains = gain * random.uniform(0.96, 1.04, (3, 1))
            tables[channels] = 255 * (tables[channels] / 255) ** gamma * gains
    table = tables.round().clip(0, 255).astype(np.uint8).T[None]
    cv2.LUT(piece, np.ascontiguousarray(table), piece)

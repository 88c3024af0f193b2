"""A flaw from close by, under the light that shows it best."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain

import cv2
import numpy as np

from cell.configuration.lights import LampLight, Light, PhaseShiftLight, StripeLight
from cell.inspection.flaws import Flaw
from cell.inspection.judgement import RELIEF_KINDS, CloseUp, Finding, edges_of
from cell.inspection.pixels import (
    Bytes,
    Floats,
    Mask,
    Matrix,
    blur,
    dilate,
    project,
    resample,
    resample_mask,
    window_from_image,
)
from cell.inspection.views import RegisteredView
from models.data.images import encode_jpeg
from models.sample import View

SHAPE = "Fringes: red is hollow, blue is raised"
GLOSS = "Fringes: dark has lost its gloss"
_CONVEX_FLAT_CONCAVE = np.array([[40, 110, 230], [225, 225, 225], [220, 50, 40]])
_BACKGROUND = (28, 30, 34)
_LEAST_SIDE_PX, _MOST_SIDE_PX = 72, 320
_SIDE_OVER_FLAW = 1.8
_MOST_VIEWS = 4
_HALO_PX = 4
_EYE_LEVELS = 6
"""A smaller difference goes unnoticed, however even its surroundings are."""
_PLAIN_CONTRAST = 5
"""From here on a photograph is preferred to a map, since it looks like the part."""
_LEAST_CURVATURE_PER_MM = 1e-4
_GLOSSY_GREY = 210


def curvature_colours(shares: Floats) -> Bytes:
    """From −1, raised, to 1, hollow."""
    channels = [np.interp(shares, [-1, 0, 1], levels) for levels in _CONVEX_FLAT_CONCAVE.T]
    return np.stack(channels, axis=-1).astype(np.uint8)


@dataclass(frozen=True)
class _Candidate:
    light: str
    rgb: Bytes
    seen: Mask


class _Square:
    """The close-up's pixels: a square of the grid around the flaw, reduced if it is large."""

    def __init__(self, flaw: Flaw) -> None:
        low, high = flaw.rim_px.min(axis=0), flaw.rim_px.max(axis=0)
        cells = max(_LEAST_SIDE_PX, round(_SIDE_OVER_FLAW * (high - low).max()))
        self.shape = (min(cells, _MOST_SIDE_PX),) * 2
        step = cells / self.shape[0]
        left, top = np.rint((low + high - cells) / 2)
        self.grid_from_square = np.array([[step, 0, left], [0, step, top], [0, 0, 1]])
        # Or a reduced scratch might fall between the pixels.
        core = dilate(flaw.core, int(step)) if step >= 2 else flaw.core
        flaw_from_square = window_from_image(flaw.window) @ self.grid_from_square
        self.core = resample_mask(core, flaw_from_square, self.shape)
        self.around = ~dilate(self.core, _HALO_PX)

    @cached_property
    def smoothing_px(self) -> float:
        """A wide, shallow flaw shows only once the orange peel is smoothed away."""
        half_width_px = cv2.distanceTransform(self.core.view(np.uint8), cv2.DIST_L2, 3).max()
        return float(np.clip(half_width_px / 4, 0.6, self.shape[0] / 16))

    def cut(self, image: Floats, view_from_grid: Matrix) -> Floats:
        return resample(image, view_from_grid @ self.grid_from_square, self.shape, np.nan)

    def photograph(self, rgb: Bytes, view: View) -> tuple[Bytes, Mask]:
        """Its piece of one of the view's images, and how much of that the view saw."""
        view_from_square = view.view_from_grid @ self.grid_from_square
        flags = cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP
        cut = cv2.warpPerspective(rgb, view_from_square, self.shape, flags=flags)
        return np.asarray(cut, np.uint8), resample_mask(view.valid, view_from_square, self.shape)

    def contrast(self, candidate: _Candidate) -> float:
        """How far the flaw departs from its surroundings, over how much they vary."""
        flaw = candidate.rgb[self.core & candidate.seen]
        around = candidate.rgb[self.around & candidate.seen]
        if not len(flaw) or not len(around):
            return 0
        usual = np.median(around[:: 1 + len(around) // 2000], axis=0)
        stands_out, varies = (
            np.quantile(np.abs(each[:: 1 + len(each) // 2000] - usual).max(axis=1), 0.8)
            for each in (flaw, around)
        )
        return float(stands_out / (varies + _EYE_LEVELS) * len(flaw) / self.core.sum())


class CloseUps:
    """Keeps a face's photographs, compressed, until its flaws are known."""

    def __init__(self, lights: Sequence[Light]) -> None:
        self._lights = [light for light in lights if not isinstance(light, PhaseShiftLight)]
        self._views: list[tuple[RegisteredView, dict[str, bytes]]] = []

    def add(self, seen: RegisteredView, kept: RegisteredView) -> None:
        """`kept` is the same view as the gauge keeps it, without images. A photograph has them."""
        lost = [light.name for light in self._lights if light.name not in kept.view.images]
        jpegs = {name: encode_jpeg(seen.view.images[name], 92) for name in lost}
        self._views.append((kept, jpegs))

    def of(
        self, findings: Sequence[tuple[Finding, Flaw]], face_from_grid: Matrix
    ) -> Iterator[CloseUp]:
        """A flaw that no view shows has none."""
        views = [seen for seen, _ in self._views]
        showing = {_Square(flaw): _showing(views, flaw) for _, flaw in findings}
        cuts = self._photographs(showing)
        for (finding, _), (square, numbers) in zip(findings, showing.items(), strict=True):
            photographs = [each for number in numbers for each in cuts[square, number]]
            maps = list(_maps([views[number] for number in numbers], square))
            best = max(photographs, key=square.contrast, default=None)
            if finding.kind in RELIEF_KINDS and not maps:
                # Stripes bend over relief, which no contrast of a pattern can tell.
                striped = {_label(each) for each in self._lights if isinstance(each, StripeLight)}
                best = next((each for each in photographs if each.light in striped), best)
            elif best is None or square.contrast(best) < _PLAIN_CONTRAST:
                best = max([*filter(None, [best]), *maps], key=square.contrast, default=None)
            if best and math.isfinite(finding.x + finding.y):
                rgb = np.full((*square.shape, 3), _BACKGROUND, np.uint8)
                # Other views fill in what lies beyond the best one's border.
                for each in (*photographs, *maps, best):
                    if each.light == best.light:
                        rgb[each.seen] = each.rgb[each.seen]
                edges = edges_of(square.shape, face_from_grid @ square.grid_from_square)
                jpeg = encode_jpeg(rgb, 90, full_colour=True)
                yield CloseUp((finding.x, finding.y), best.light, edges, jpeg)

    def _photographs(
        self, showing: Mapping[_Square, Sequence[int]]
    ) -> dict[tuple[_Square, int], list[_Candidate]]:
        """By square and view. Each image is decoded once, since the verdict waits for this."""
        cuts = defaultdict(list)
        for number in set(chain(*showing.values())):
            kept, jpegs = self._views[number]
            for light in self._lights:
                rgb = (
                    _decoded(jpegs[light.name])
                    if light.name in jpegs
                    else kept.view.images[light.name]
                )
                for square in (each for each in showing if number in showing[each]):
                    cut = square.photograph(rgb, kept.view)
                    cuts[square, number].append(_Candidate(_label(light), *cut))
        return cuts


def _decoded(jpeg: bytes) -> Bytes:
    return np.asarray(cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_COLOR_RGB), np.uint8)


def _label(light: Light) -> str:
    if isinstance(light, LampLight):
        return f"Lamps: {', '.join(light.lamps)}"
    return f"Stripes: {light.name}" if isinstance(light, StripeLight) else "White light"


def _showing(views: Sequence[RegisteredView], flaw: Flaw) -> list[int]:
    """Those that show most of it first."""
    rim_px = flaw.rim_px[:: 1 + len(flaw.rim_px) // 32]
    counts = []
    for seen in views:
        pixels = np.rint(project(seen.view.view_from_grid, rim_px))
        within = ((pixels >= 0) & (pixels < seen.view.valid.shape[::-1])).all(axis=1)
        counts.append(seen.view.valid[*pixels[within].astype(int).T[::-1]].sum())
    return [
        int(n) for n in np.argsort(np.negative(counts), kind="stable")[:_MOST_VIEWS] if counts[n]
    ]


def _maps(views: Sequence[RegisteredView], square: _Square) -> Iterator[_Candidate]:
    """Gloss from each view, since a scratch hides from some; shape from all together."""
    total, weight = np.zeros((2, *square.shape), np.float32)
    for seen in views:
        if seen.relief is None or seen.finish is None:
            continue
        lost = square.cut(seen.finish.gloss_lost, seen.view.view_from_grid)
        grey = (_GLOSSY_GREY * (1 - 1.5 * np.nan_to_num(lost))).clip(0, 255).astype(np.uint8)
        yield _Candidate(GLOSS, np.dstack([grey] * 3), ~np.isnan(lost))
        curvature = square.cut(seen.relief.curvature_per_mm, seen.view.view_from_grid)
        total += np.nan_to_num(curvature)
        weight += ~np.isnan(curvature)
    measured = weight > 0
    if (measured & square.core).any():
        smooth = blur(total, square.smoothing_px)
        smooth /= np.maximum(blur(weight, square.smoothing_px), 1e-6)
        smooth -= np.median(smooth[measured])
        peak = max(np.abs(smooth[measured & square.core]).max(), _LEAST_CURVATURE_PER_MM)
        yield _Candidate(SHAPE, curvature_colours(np.tanh(1.5 * smooth / peak)), measured)

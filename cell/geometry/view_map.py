"""Which pixel sees each point of the part, how finely, and where its reflection lands."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import cv2
import numpy as np

from cell.geometry.chart import Chart
from cell.geometry.grid_map import GridMap
from cell.geometry.mesh import Mesh
from cell.geometry.transforms import Array, inverse, unit
from models.windows import Window

MAX_PIXEL_OVER_GRID = 2.5
"""A pixel that spans more cells of the surface does not show small flaws."""
MIN_PERIOD_PX = 5
"""Finer fringes keep under two thirds of their contrast."""
_LEAST_PERIOD_PX = 4.2
"""Inspection takes a little more than is planned, since a mesh's facets blur its curvature."""
_LCD_BORDER_MM = 6
"""The paint smears the LCD's edge, and its waviness shifts it."""
_LIFT_MM = 0.3
"""Rays start this far off the surface, so as not to meet it again."""
_SIGHT_STEP = 4
"""In cells: the lattice on which rays are cast."""
_FLAT_STEP_PX, _CURVED_STEP_PX = 8, 4
"""The lattice on which a view's geometry is solved. Between its nodes it is interpolated."""
_FADE_PX, _LEAN_POWER = 12, 12
_NEWTON_STEPS = 4
_ON_SURFACE_MM = 0.1
_TILT = 1e-4
_LEAST_REACH_MM = 50


def lcd_margin_mm(lcd_mm_per_px: Array) -> Array:
    """Nearer to the LCD's edge, a reflection blurs into it or may miss it."""
    return np.asarray(_LCD_BORDER_MM + 2.5 * lcd_mm_per_px)


@dataclass(frozen=True)
class Sight:
    """What a view makes of some points of the surface."""

    pixels: Array
    """Undistorted. They may lie outside the frame."""
    depth_mm: Array
    pixel_mm: Array
    """A pixel's longer side on the surface."""
    visible: Array
    """It faces the camera, and the mesh does not hide it."""
    lcd_mm: Array
    """Where its reflection meets the LCD's plane; NaN if it does not, or meets the mesh first."""
    lcd_mm_per_px: Array
    """How far that moves from one pixel to the next, at the most."""


@dataclass(frozen=True, eq=False)
class Viewpoint:
    """Where the camera and the LCD are, seen from the part."""

    camera_matrix: Array
    camera_from_part: Array
    lcd_from_part: Array | None = None
    lcd_size_mm: tuple[float, float] = (1, 1)

    @cached_property
    def camera_mm(self) -> Array:
        return np.asarray(inverse(self.camera_from_part)[:3, 3])

    def moved(self, motion: Array) -> "Viewpoint":
        """The same view, had the part been moved. Or from a frame that `motion` places in it."""
        lcd = None if self.lcd_from_part is None else self.lcd_from_part @ motion
        return replace(self, camera_from_part=self.camera_from_part @ motion, lcd_from_part=lcd)

    def cropped(self, left_px: int, top_px: int) -> "Viewpoint":
        """For a window of the frame that starts at this pixel."""
        shift = np.array([[1.0, 0, -left_px], [0, 1, -top_px], [0, 0, 1]])
        return replace(self, camera_matrix=shift @ self.camera_matrix)

    def project(self, points_mm: Array) -> tuple[Array, Array]:
        """Undistorted pixels, and depths along the camera's axis."""
        matrix = self.camera_matrix @ self.camera_from_part[:3]
        through = points_mm @ matrix[:, :3].T + matrix[:, 3]
        return through[..., :2] / np.maximum(through[..., 2:], 1e-6), through[..., 2]

    def rays(self, pixels: Array) -> Array:
        """From the camera, each 1 mm long along its axis."""
        matrix = np.linalg.inv(self.camera_matrix @ self.camera_from_part[:3, :3])
        return np.asarray(pixels @ matrix[:, :2].T + matrix[:, 2])

    def mirrored(self, points_mm: Array, normals: Array) -> tuple[Array, Array]:
        """Where reflections meet the LCD's plane, and after how many mm: negative if behind."""
        if self.lcd_from_part is None:
            raise ValueError("fringes need the LCD's pose in the calibration")
        turn, shift_mm = self.lcd_from_part[:3, :3], self.lcd_from_part[:3, 3]
        start_mm = points_mm @ turn.T + shift_mm
        heading = self._reflected(points_mm, normals) @ turn.T
        away_mm = -start_mm[..., 2] / np.where(heading[..., 2] == 0, 1e-9, heading[..., 2])
        return start_mm[..., :2] + heading[..., :2] * away_mm[..., None], away_mm

    def sight(
        self,
        mesh: Mesh | None,
        points_mm: Array,
        normals: Array,
        curvature_per_mm: Array | float = 0,
    ) -> Sight:
        """Without a mesh nothing is hidden, and no ray is cast."""
        pixels, depth_mm = self.project(points_mm)
        towards_mm = self.camera_mm - points_mm
        distance_mm = np.linalg.norm(towards_mm, axis=-1)
        cosine = np.vecdot(towards_mm, normals) / distance_mm
        across_mm = depth_mm / self.camera_matrix[0, 0]
        pixel_mm = across_mm * depth_mm / distance_mm / np.maximum(cosine, 1e-3)
        pixel_mm = np.maximum(pixel_mm, across_mm)
        visible = (depth_mm > 0) & (cosine > 0)
        starts_mm = points_mm + _LIFT_MM * normals
        if mesh is not None:
            visible[visible] = ~mesh.blocks(starts_mm[visible], towards_mm[visible])
        lcd_mm, lcd_mm_per_px = np.full_like(pixels, np.nan), np.full_like(depth_mm, np.nan)
        if self.lcd_from_part is not None:
            lcd_mm, away_mm = self.mirrored(points_mm, normals)
            lands = visible & (away_mm > 0)
            if mesh is not None:
                onwards = self._reflected(points_mm[lands], normals[lands])
                lands[lands] = ~mesh.blocks(starts_mm[lands], onwards)
            lcd_mm[~lands] = np.nan
            turned_rad = across_mm / distance_mm + 2 * curvature_per_mm * pixel_mm
            lcd_mm_per_px = across_mm + np.abs(away_mm) * turned_rad
        return Sight(pixels, depth_mm, pixel_mm, visible, lcd_mm, lcd_mm_per_px)

    def _reflected(self, points_mm: Array, normals: Array) -> Array:
        incoming = unit(points_mm - self.camera_mm)
        return np.asarray(incoming - 2 * np.vecdot(incoming, normals)[..., None] * normals)


@dataclass(frozen=True, eq=False)
class ViewMap:
    """One view of one chart."""

    chart: Chart
    viewpoint: Viewpoint
    window: Window | None = None
    seen: Array | None = None
    """Within `window`, the cells that the view shows. None, like it, if the frame alone decides."""

    @classmethod
    def cast(
        cls,
        chart: Chart,
        viewpoint: Viewpoint,
        view_shape: tuple[int, int],
        wanted: Array,
        mesh: Mesh,
        period_mm: float | None,
    ) -> "ViewMap | None":
        """The `wanted` cells that show finely and, given their period, mirror resolved fringes."""
        mirrors = period_mm is not None
        if (window := _in_frame(chart, viewpoint, view_shape, mirrors)) is None:
            return None
        step = _SIGHT_STEP
        cells = _lattice((window.rows, window.columns), step, (window.left, window.top))
        here = window.cut(wanted)
        padded = np.pad(here, (0, 2 * step)).view(np.uint8)
        nodes = cv2.dilate(padded, np.ones((2 * step + 1,) * 2, np.uint8))[::step, ::step]
        near = nodes[: len(cells), : cells.shape[1]] > 0
        points_mm, normals = chart.points_mm(cells[near]), chart.normals(cells[near])
        # Off the surface the chart is only a tangent plane, which may lie inside the part.
        column, row = np.minimum(cells[near], np.subtract(chart.shape[::-1], 1)).astype(int).T
        on = chart.surface[row, column]
        sight = viewpoint.sight(None, points_mm, normals, chart.tightness_per_mm(column, row))
        clear = sight.visible & (sight.pixel_mm < MAX_PIXEL_OVER_GRID * chart.mm_per_px)
        if period_mm and not chart.is_flat:
            clear &= sight.lcd_mm_per_px < period_mm / _LEAST_PERIOD_PX
        if not chart.is_flat or _overlooks(mesh, chart):
            on &= clear
            sight = viewpoint.sight(mesh, points_mm[on], normals[on])
            clear[on] = np.isfinite(sight.lcd_mm[:, 0]) if mirrors else sight.visible
        hidden = np.zeros(near.shape, np.float32)
        hidden[near] = ~clear
        seen = here & (_enlarged(hidden, step, here.shape) == 0)
        return cls(chart, viewpoint, window, seen) if seen.any() else None

    @cached_property
    def grid_map(self) -> GridMap:
        camera = self.viewpoint.moved(self.chart.part_from_face)
        matrix = camera.camera_matrix @ camera.camera_from_part[:3]
        view_from_plane = matrix[:, [0, 1, 3]] @ self.chart.face_from_grid
        return GridMap(view_from_plane, matrix[:, 2], self.chart.height_mm, self.window, self.seen)

    def cropped(self, left_px: int, top_px: int) -> "ViewMap":
        """For a window of the frame that starts at this pixel."""
        return replace(self, viewpoint=self.viewpoint.cropped(left_px, top_px))

    def cells_at(self, pixels: Array) -> tuple[Array, Array]:
        """The cells that pixels see on the chart's surface, and whether they do see it."""
        camera = self.viewpoint.moved(self.chart.part_from_face)
        rays, origin_mm = camera.rays(pixels), camera.camera_mm
        if self.chart.is_flat:
            depth_mm = -origin_mm[2] / np.minimum(rays[..., 2], -1e-6)
            on_face = origin_mm + rays * depth_mm[..., None]
            return self.chart.cells_of(on_face), (rays[..., 2] < 0) & (origin_mm[2] > 0)
        depth_mm = self._rough_depth_mm(pixels)
        for _ in range(_NEWTON_STEPS):
            on_face = origin_mm + rays * depth_mm[..., None]
            relief = self.chart.relief(self.chart.cells_of(on_face))
            above_mm = on_face[..., 2] - relief[..., 0]
            closing = np.vecdot(relief[..., 1:], rays[..., :2]) - rays[..., 2]
            depth_mm = depth_mm + np.clip(above_mm / np.maximum(closing, 0.1), -10, 10)
        on_face = origin_mm + rays * depth_mm[..., None]
        return self.chart.cells_of(on_face), (np.abs(above_mm) < _ON_SURFACE_MM) & (closing > 0)

    def sees(self, cells: Array) -> Array:
        """Whether the nearest cells are among those that it shows."""
        window = self.window or Window(0, 0, *self.chart.shape)
        column = np.rint(cells[..., 0]).astype(np.intp) - window.left
        row = np.rint(cells[..., 1]).astype(np.intp) - window.top
        inside = (column >= 0) & (column < window.columns) & (row >= 0) & (row < window.rows)
        seen = self.chart.surface if self.seen is None else self.seen
        return np.asarray(inside & seen[row * inside, column * inside])

    @cached_property
    def landmarks(self) -> tuple[Array, Array]:
        """The pixels and depths of a lattice of the cells that it shows."""
        seen = self.chart.surface if self.seen is None else self.seen
        corner = (self.window.left, self.window.top) if self.window else (0, 0)
        cells = np.argwhere(seen[::_SIGHT_STEP, ::_SIGHT_STEP])[:, ::-1] * _SIGHT_STEP
        cells = cells if len(cells) else np.argwhere(seen)[:, ::-1]
        return self.viewpoint.project(self.chart.points_mm(cells + corner))

    def _rough_depth_mm(self, pixels: Array) -> Array:
        """That of the nearest landmark in the image."""
        from scipy.ndimage import distance_transform_edt

        marks, depths_mm = self.landmarks
        low, block_px = marks.min(axis=0), 2 * _CURVED_STEP_PX
        column, row = ((marks - low) // block_px).astype(np.intp).T
        blocks = np.zeros((row.max() + 1, column.max() + 1))
        blocks[row, column] = depths_mm
        nearest = distance_transform_edt(blocks == 0, return_distances=False, return_indices=True)
        asked = np.clip((pixels - low) // block_px, 0, (column.max(), row.max())).astype(np.intp)
        return np.asarray(blocks[tuple(nearest)][asked[..., 1], asked[..., 0]])

    def pixel_bounds(self, view_shape: tuple[int, int]) -> tuple[slice, slice]:
        """A window of the view that holds all that it shows of the chart."""
        marks, reach_px = self.landmarks[0], 4 * _SIGHT_STEP
        low = np.clip(marks.min(axis=0) - reach_px, 0, np.subtract(view_shape[::-1], 1))
        high = np.clip(marks.max(axis=0) + reach_px, low + 1, view_shape[::-1])
        return slice(int(low[1]), int(high[1])), slice(int(low[0]), int(high[0]))


class ChartImage:
    """A view map from the pixels' side, within a window of the view."""

    def __init__(self, view_map: ViewMap, window: tuple[slice, slice]) -> None:
        self.map, self.window = view_map, window
        self.shape = (window[0].stop - window[0].start, window[1].stop - window[1].start)
        chart = view_map.chart
        self._step_px = _FLAT_STEP_PX if chart.is_flat else _CURVED_STEP_PX
        self._pixels = _lattice(self.shape, self._step_px, (window[1].start, window[0].start))
        self._cells, found = view_map.cells_at(self._pixels)
        self._cells = self._cells.clip(-1e4, 3e4)
        self.cells: Array = self._enlarge(self._cells)
        """Rows × columns × 2."""
        self.mask: Array = self.from_chart(view_map.seen, view_map.window, cv2.INTER_NEAREST) > 0
        """The pixels that see the chart."""
        if not found.all():
            self.mask &= self._enlarge(~found) == 0

    def from_chart(
        self, image: Array | None, window: Window | None = None, how: int = cv2.INTER_LINEAR
    ) -> Array:
        """An image of the chart, or of a window of it, as the pixels see it. Zero beyond it."""
        image = self.map.chart.surface if image is None else image
        x, y = cv2.split(self.cells)
        if window:
            x, y = x - np.float32(window.left), y - np.float32(window.top)
        return cv2.remap(image.view(np.uint8) if image.dtype == bool else image, x, y, how)

    @cached_property
    def points_mm(self) -> Array:
        return self._enlarge(self.map.chart.points_mm(self._cells))

    @cached_property
    def normals(self) -> Array:
        chart = self.map.chart
        return self._enlarge(chart.normals(self._cells))

    @cached_property
    def area_scale(self) -> Array:
        return self._enlarge(self.map.chart.area_scale(self._cells))

    @cached_property
    def lcd_mm(self) -> Array:
        """Rows × columns × 2: where each pixel's reflection should land."""
        chart, viewpoint = self.map.chart, self.map.viewpoint
        points_mm, normals = chart.points_mm(self._cells), chart.normals(self._cells)
        on_lattice = viewpoint.mirrored(points_mm, normals)[0].clip(-1e4, 1e4)
        lcd_mm = self._enlarge(on_lattice)
        if not chart.is_flat:
            # Where a fillet starts, the slopes bend between the lattice's nodes.
            slopes = chart.relief(self._cells)[..., 1:]
            missed = chart.relief(self.cells)[..., 1:] - self._enlarge(slopes)
            per_slope = self._enlarge(self._lcd_mm_per_slope(tilts_normal_only=True))
            for axis in range(2):
                lcd_mm[..., axis] += per_slope[..., 2 * axis] * missed[..., 0]
                lcd_mm[..., axis] += per_slope[..., 2 * axis + 1] * missed[..., 1]
        return lcd_mm

    @cached_property
    def slope_per_lcd_mm(self) -> Array:
        """On the lattice, the 2×2 matrix from a reflection's shift to the relief's slope.

        Relief is measured along the normal, and its slope along the face's x and y.
        """
        (a, b), (c, d) = np.moveaxis(self._lcd_mm_per_slope(False), (2, 3), (0, 1))
        determinant = a * d - b * c
        # Beside a tight curve, a node's reflection may run along the LCD and never reach it.
        is_sound = np.abs(determinant) > 0.05 * (a * a + b * b + c * c + d * d) + _LEAST_REACH_MM**2
        determinant = np.where(is_sound, determinant, np.inf)
        return np.asarray(np.moveaxis(np.array([[d, -b], [-c, a]]) / determinant, (0, 1), (2, 3)))

    @cached_property
    def px_per_mm(self) -> Array:
        """On the lattice, the 2×2 matrix from a step in the face's plane to one in the view."""
        chart, viewpoint = self.map.chart, self.map.viewpoint
        points_mm, tangents = chart.points_mm(self._cells), self._tangents()
        here = viewpoint.project(points_mm)[0]
        steps = [viewpoint.project(points_mm + 0.01 * each)[0] - here for each in tangents]
        return np.asarray(np.stack(steps, axis=-1).clip(-1, 1) / 0.01)

    def at_pixels(self, on_lattice: Array) -> Array:
        """Values on the lattice, at every pixel of the window."""
        return self._interpolated(on_lattice, np.eye(2, 3), self.shape)

    def at_blocks(
        self, on_lattice: Array, view_shape: Sequence[int], blocks: Sequence[int]
    ) -> Array:
        """The same at the middles of so many rows and columns of blocks, across the whole view."""
        down, across = np.divide(view_shape, blocks)
        top, left = (span.start for span in self.window)
        placed = [[across, 0, (across - 1) / 2 - left], [0, down, (down - 1) / 2 - top]]
        return self._interpolated(on_lattice, np.array(placed), blocks)

    def _interpolated(
        self, on_lattice: Array, window_from_output: Array, shape: Sequence[int]
    ) -> Array:
        flat = on_lattice.reshape(*on_lattice.shape[:2], -1).astype(np.float32)
        found = _affine(flat, window_from_output / self._step_px, shape)
        return np.asarray(found.reshape(*shape, *on_lattice.shape[2:]))

    def _enlarge(self, on_lattice: Array) -> Array:
        flat = on_lattice.reshape(*on_lattice.shape[:2], -1) if on_lattice.ndim > 3 else on_lattice
        return self.at_pixels(flat)

    def _tangents(self) -> list[Array]:
        """How a point of the surface moves with the face's x, and with its y."""
        axes, relief = self.map.chart.part_from_face[:3, :3], self.map.chart.relief(self._cells)
        return [axes[:, axis] + relief[..., 1 + axis, None] * axes[:, 2] for axis in range(2)]

    def _lcd_mm_per_slope(self, tilts_normal_only: bool) -> Array:
        """Of the chart's own heights or, if not `tilts_normal_only`, of relief along the normal."""
        chart, viewpoint = self.map.chart, self.map.viewpoint
        points_mm, (along_x, along_y) = chart.points_mm(self._cells), self._tangents()
        normals = unit(np.cross(along_x, along_y))
        raised = chart.part_from_face[:3, 2] if tilts_normal_only else normals
        level = viewpoint.mirrored(points_mm, normals)[0]
        tilted = [
            np.cross(along_x + _TILT * raised, along_y),
            np.cross(along_x, along_y + _TILT * raised),
        ]
        shifts = [viewpoint.mirrored(points_mm, unit(each))[0] - level for each in tilted]
        return np.asarray((np.stack(shifts, axis=-1) / _TILT).clip(-1e4, 1e4))


class SurfaceImage:
    """What each pixel of a view sees, whichever chart it lies on."""

    def __init__(self, charts: Sequence[ChartImage], shape: tuple[int, int]) -> None:
        self.charts, self.shape = charts, shape
        self.viewpoint = charts[0].map.viewpoint
        self.is_plane = len(charts) == 1 and charts[0].map.chart.is_flat

    @classmethod
    def of(cls, maps: Sequence[ViewMap], shape: tuple[int, int]) -> "SurfaceImage":
        whole = (slice(0, shape[0]), slice(0, shape[1]))
        windows = [each.pixel_bounds(shape) for each in maps] if len(maps) > 1 else [whole]
        return cls([ChartImage(*each) for each in zip(maps, windows, strict=True)], shape)

    @cached_property
    def _chosen(self) -> list[Array]:
        """For each chart, the pixels that take its values: those on which it leans the least."""
        least = np.full(self.shape, np.inf, np.float32)
        chosen = []
        for chart in self.charts:
            # Pixels beside every chart take any one's, which keeps the images smooth at the rim.
            lean = chart.area_scale + np.float32(100) * ~chart.mask
            chosen.append(lean < least[chart.window])
            np.minimum(least[chart.window], lean, out=least[chart.window])
        return chosen

    def joined(self, pieces: Sequence[Array]) -> Array:
        """One image from a piece for each chart, in its window."""
        if len(pieces) == 1 and pieces[0].shape[:2] == self.shape:
            return pieces[0]
        whole = np.zeros((*self.shape, *pieces[0].shape[2:]), pieces[0].dtype)
        for chart, piece, chosen in zip(self.charts, pieces, self._chosen, strict=True):
            where = chosen.reshape(*chosen.shape, *(1,) * (piece.ndim - 2))
            np.copyto(whole[chart.window], piece, where=where)
        return whole

    def blended(self, pieces: Sequence[Array]) -> Array:
        """As `joined`, but one chart fades into the next. A step between them would show."""
        whole = self.joined(pieces)
        if len(pieces) == 1:
            return whole
        shift = np.zeros_like(whole)
        for chart, piece, share in zip(self.charts, pieces, self._shares, strict=True):
            weight = share.reshape(*share.shape, *(1,) * (piece.ndim - 2))
            shift[chart.window] += weight * (piece - whole[chart.window])
        return whole + shift

    @cached_property
    def _shares(self) -> list[Array]:
        total = np.full(self.shape, 1e-12, np.float32)
        weights = []
        for chart in self.charts:
            fading = cv2.distanceTransform(chart.mask.view(np.uint8), cv2.DIST_L1, 3).clip(
                0, _FADE_PX
            )
            weights.append(fading * cv2.pow(chart.area_scale, -_LEAN_POWER))
            total[chart.window] += weights[-1]
        return [each / total[c.window] for each, c in zip(weights, self.charts, strict=True)]

    @cached_property
    def mask(self) -> Array:
        return self.joined([chart.mask for chart in self.charts])

    @cached_property
    def points_mm(self) -> Array:
        """Rows × columns × 3, in the part's frame, like `normals`."""
        return self.joined([chart.points_mm for chart in self.charts])

    @cached_property
    def normals(self) -> Array:
        return self.joined([chart.normals for chart in self.charts])

    @cached_property
    def screen(self) -> tuple[Array, Array]:
        """Where each pixel's reflection should land, in fractions across and down the LCD."""
        lcd_mm = self.blended([chart.lcd_mm for chart in self.charts])
        width_mm, height_mm = self.viewpoint.lcd_size_mm
        return lcd_mm[..., 0] / np.float32(width_mm), lcd_mm[..., 1] / np.float32(height_mm)

    @cached_property
    def screen_per_px(self) -> tuple[Array, Array]:
        """How fast each of those fractions changes, in the direction in which it does so most."""
        across, down = (
            cv2.magnitude(*(cv2.Sobel(each, cv2.CV_32F, *d, scale=1 / 8) for d in ((1, 0), (0, 1))))
            for each in self.screen
        )
        return across, down

    @property
    def pixel_mm(self) -> float:
        """Across the line of sight, at the first chart's usual depth."""
        return float(
            np.median(self.charts[0].map.landmarks[1]) / self.viewpoint.camera_matrix[0, 0]
        )

    def mirrors(self) -> Array:
        """The pixels whose reflection lies well on the LCD."""
        inside = self.mask.copy()
        for axis, size_mm in enumerate(self.viewpoint.lcd_size_mm):
            rate = cv2.blur(self.screen_per_px[axis] * self.mask, (5, 5))
            margin = lcd_margin_mm(rate * np.float32(size_mm)) / np.float32(size_mm)
            inside &= np.abs(self.screen[axis] - 0.5) < 0.5 - margin
        return inside


def _lattice(shape: tuple[int, ...], step: int, corner: tuple[int, int] = (0, 0)) -> Array:
    """(x, y) of every `step`-th pixel of an image, up to the first beyond it."""
    rows, columns = (np.arange(0.0, size + step, step) for size in shape)
    return np.stack(np.meshgrid(columns + corner[0], rows + corner[1]), axis=-1)


def _affine(image: Array, image_from_output: Array, shape: Sequence[int]) -> Array:
    flags, size = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP, (shape[1], shape[0])
    if image.ndim == 3 and image.shape[2] == 2:
        # OpenCV rounds positions unless there are one, three or four channels.
        return cv2.merge([_affine(plane, image_from_output, shape) for plane in cv2.split(image)])
    return cv2.warpAffine(image, image_from_output, size, None, flags, cv2.BORDER_REPLICATE)


def _enlarged(on_lattice: Array, step: int, shape: tuple[int, ...]) -> Array:
    return _affine(on_lattice, np.eye(2, 3) / step, shape)


def _overlooks(mesh: Mesh, chart: Chart) -> bool:
    """Whether any of the mesh stands above a flat chart."""
    plane = inverse(chart.part_from_face)[2]
    return bool((mesh.vertices_mm @ plane[:3] + plane[3]).max() > _LIFT_MM)


def _in_frame(
    chart: Chart, viewpoint: Viewpoint, view_shape: tuple[int, int], mirrors: bool
) -> Window | None:
    """The cells that may lie in the frame, facing the camera and, if it `mirrors`, near the LCD."""
    step = 8 if max(chart.shape) < 1000 else 16
    cells = _lattice(chart.shape, step)
    sight = viewpoint.sight(None, chart.points_mm(cells), chart.normals(cells))
    size_px = np.array(view_shape[::-1])
    inside = sight.visible & (np.abs(sight.pixels - size_px / 2) < size_px / 2 + 2 * step).all(-1)
    if mirrors and not chart.is_flat:
        size_mm = np.array(viewpoint.lcd_size_mm)
        inside &= (np.abs(sight.lcd_mm - size_mm / 2) < 1.5 * size_mm).all(axis=-1)
    if not inside.any():
        return None
    left, top = np.maximum(cells[inside].min(axis=0) - step, 0).astype(int).tolist()
    right, bottom = np.minimum(cells[inside].max(axis=0) + step, chart.shape[::-1]).astype(int)
    return (
        Window(top, left, int(bottom) - top, int(right) - left)
        if bottom > top and right > left
        else None
    )

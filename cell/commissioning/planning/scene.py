"""One side of a part in one cell: what the head can reach, and exactly what it sees from there.

A point is seen if it is in the frame, in focus, fine enough and, if gloss, mirrors the LCD.
"""

import math
from collections.abc import Iterator

import cv2
import numpy as np
import shapely

from cell.commissioning.planning.surfaces import FLAT_MM
from cell.configuration.calibration import Calibration, lens_of
from cell.configuration.faces import Face, Limits
from cell.configuration.recipe import PlacementCheck
from cell.configuration.settings import Settings, WorkspaceSettings
from cell.control.paths import PathChecker, PlanError, Robot, placement_extremes
from cell.geometry.mesh import Mesh
from cell.geometry.transforms import Array, inverse, transform_points, unit

# Optics
_FRAME_BORDER_PX = 8
_LCD_BORDER_MM = 8
"""The paint smears the LCD's edge, and its waviness shifts it."""
_BLUR_CIRCLE_PX = 2.0
_SLANT_DEG = 30
_DISTANCES = (1, 1.2)
"""Over the focused one. From further back a view is wider, but coarser."""
_FAR_MM = 5000

# Reach and lines of sight
_FEW_ANGLES_DEG = 30
LIFT_MM = 2 * FLAT_MM
"""Rays start this far above a face, so as not to meet it."""
MOST_SHADED = 0.15
"""Of the LCD, as a point of a gloss face sees it."""
_PITCH_MM = 0.75
_SPARE_MM = 1.2
"""More than an outline grows by in a recipe."""
_SIGHT_MM = 400
"""No frame reaches further from the point under the camera, in usable pixels."""

# The smallest flaws
_PIXELS_NEEDED = {"scratch_length_mm": 8, "lack_of_paint_width_mm": 2}
_COARSEST_PIXEL_MM = 0.55
"""Inspection drops pixels over 0.625 mm."""
_WIDEST_DENT_MM = 15
_BOWL_SLOPE = 1.72
"""A bowl's steepest slope, over its depth per radius."""
_SLOPE_OVER_WAVINESS = 3


class HeadOptics:
    def __init__(self, calibration: Calibration, workspace: WorkspaceSettings) -> None:
        camera, display = calibration.camera, calibration.display
        if camera.mount != "flange":
            raise PlanError("Planning needs the camera on the arm. Write a fixed camera's views")
        self.workspace, self.camera = workspace, camera
        self.focal_px = min(camera.fx_px, camera.fy_px)
        self.matrix = lens_of(camera).matrix
        self._lcd_corners_mm: Array | None = None
        self._frustum = self._frame_planes()
        spread = _BLUR_CIRCLE_PX * workspace.f_number / (workspace.lens_mm * self.focal_px)
        self._near_mm = 1 / (1 / workspace.focus_mm + spread)
        self._far_mm = 1 / max(1 / workspace.focus_mm - spread, 1 / _FAR_MM)

        if display and display.mount == "flange":
            size_mm = np.array([display.width_mm, display.height_mm])
            signs = np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]])
            corners_mm = size_mm / 2 + signs * (size_mm / 2 - _LCD_BORDER_MM)
            camera_from_lcd = inverse(camera.pose.matrix()) @ display.pose.matrix()
            self._lcd_corners_mm = transform_points(camera_from_lcd, corners_mm)
        self.spots_from_camera = [self._spot(each * workspace.focus_mm) for each in _DISTANCES]
        """The camera over a spot on a face, looking along the spot's y, from each distance."""
        self.spot_from_camera = self.spots_from_camera[0]

    @property
    def has_lcd_on_arm(self) -> bool:
        return self._lcd_corners_mm is not None

    def lcd_points_mm(self) -> Array:
        """Fifteen, spread evenly over the LCD, in the camera's frame; none without an LCD."""
        if self._lcd_corners_mm is None:
            return np.empty((0, 3))
        origin_mm, across_mm, _, down_mm = self._lcd_corners_mm
        shares = (np.indices((5, 3)).reshape(2, -1).T + 0.5) / (5, 3)
        return np.asarray(origin_mm + shares @ (np.array([across_mm, down_mm]) - origin_mm))

    @property
    def central_pixel_mm(self) -> float:
        return float(self.pixel_mm(self.spot_from_camera, np.zeros((1, 2)))[0])

    def pixel_mm(self, face_from_camera: Array, points_mm: Array) -> Array:
        """A pixel's longer side on the face."""
        depths_mm = transform_points(inverse(face_from_camera), points_mm)[:, 2]
        return np.asarray(depths_mm**2 / (self.focal_px * face_from_camera[2, 3]))

    def bounds(self, face_from_camera: Array, coarsest_pixel_mm: float, gloss: bool) -> Array:
        """For each pose, lines (a, b, c) such that ax + by + c ≥ 0 wherever the view is usable."""
        camera_from_plane = inverse(face_from_camera)[..., :3, [0, 1, 3]]
        depth, constant = camera_from_plane[..., 2:, :], np.array([0, 0, 1])
        height_mm = np.maximum(face_from_camera[..., 2:3, 3:], 0)
        far_mm = np.minimum(np.sqrt(coarsest_pixel_mm * self.focal_px * height_mm), self._far_mm)
        lines = [
            self._frustum @ camera_from_plane,
            depth - self._near_mm * constant,
            far_mm * constant - depth,
        ]
        if gloss and self.has_lcd_on_arm:
            lines.append(self.mirror_bounds(face_from_camera))
        return np.concatenate(lines, axis=-2)

    def mirror_bounds(self, face_from_camera: Array) -> Array:
        """The face mirrors the LCD where the camera's own mirror image would see it directly."""
        assert self._lcd_corners_mm is not None
        image_mm = face_from_camera[..., None, :3, 3] * (1, 1, -1)
        rays = transform_points(face_from_camera, self._lcd_corners_mm) - image_mm
        normals = np.cross(rays, np.roll(rays, 1, axis=-2))
        normals *= np.sign(np.sum(normals * rays.mean(axis=-2, keepdims=True), -1))[..., None]
        normals[..., 2] = -np.sum(normals * image_mm, axis=-1)
        return normals

    def in_frame(self, camera_mm: Array) -> Array:
        return np.asarray((camera_mm @ self._frustum.T >= 0).all(axis=-1))

    def _spot(self, distance_mm: float) -> Array:
        """Slanted so that the spot mirrors the middle of the LCD."""
        aim_mm, back = np.array([0, 0, distance_mm]), np.array([0.0, 0, -1])
        slant_rad = math.radians(_SLANT_DEG)
        normal = np.array([0, -math.sin(slant_rad), -math.cos(slant_rad)])
        if self._lcd_corners_mm is not None:
            normal = unit(back + unit(self._lcd_corners_mm.mean(axis=0) - aim_mm))
        ahead = unit(-back + (back @ normal) * normal)
        camera_from_spot = np.eye(4)
        camera_from_spot[:3] = np.column_stack([np.cross(ahead, normal), ahead, normal, aim_mm])
        return inverse(camera_from_spot)

    def _frame_planes(self) -> Array:
        in_frame, inset = lens_of(self.camera).in_frame, 1
        while not in_frame[inset:-inset, inset:-inset].all():
            inset += 1
        low = inset + _FRAME_BORDER_PX
        right, bottom = self.camera.width_px - low, self.camera.height_px - low
        sides = np.array([[1, 0, -low], [-1, 0, right], [0, 1, -low], [0, -1, bottom]])
        return np.asarray(sides @ self.matrix)


def area_within(lines: Array) -> shapely.Polygon:
    """The convex area on the positive side of every line."""
    corners = _FAR_MM * np.array([[-1.0, -1], [1, -1], [1, 1], [-1, 1]])
    for line in lines.reshape(-1, 3):
        values = corners @ line[:2] + line[2]
        following = np.roll(np.arange(len(corners)), -1)
        kept = []
        for here, there in enumerate(following):
            if values[here] >= 0:
                kept.append(corners[here])
            if values[here] * values[there] < 0:
                share = values[here] / (values[here] - values[there])
                kept.append(corners[here] + share * (corners[there] - corners[here]))
        if len(kept) < 3:
            return shapely.Polygon()
        corners = np.array(kept)
    return shapely.MultiPoint(corners).convex_hull


class PlanningScene:
    def __init__(
        self, settings: Settings, calibration: Calibration, mesh: Mesh, placement: PlacementCheck
    ) -> None:
        self.mesh = mesh
        self.robot = Robot(settings, calibration)
        self.optics = HeadOptics(calibration, settings.workspace)
        self.placements = placement_extremes(placement)
        self.checker = PathChecker(
            self.robot, calibration, settings.workspace, mesh, self.placements
        )
        self.checker.require_room_to_turn()

    def postures(self, table_from_camera: Array, home: Array, step_deg: float) -> Array:
        """Every clear way to put the camera there, with the table at multiples of a step."""
        angles_deg = self.robot.table_angles_deg(home, step_deg)
        postures, _ = self.robot.reaching(table_from_camera, angles_deg, home)
        return np.asarray(postures[self.checker.is_clear(postures)])

    def reachable(self, table_from_camera: Array, home: Array) -> Array:
        """For each of many poses, whether there is any such way."""
        reached = np.zeros(len(table_from_camera), bool)
        for angle_deg in self.robot.table_angles_deg(home, _FEW_ANGLES_DEG, 180):
            left = np.flatnonzero(~reached)
            postures, served = self.robot.reaching(table_from_camera[left], angle_deg, home)
            reached[left[served[self.checker.is_clear(postures)]]] = True
        return reached


def face_from_cameras(scene: PlanningScene, face: Face, table_from_camera: Array) -> Array:
    """With a new axis, before the matrices, for the extremes of placement."""
    return inverse(scene.placements @ face.pose.matrix()) @ table_from_camera[..., None, :, :]


def is_overlooked(scene: PlanningScene, face: Face) -> bool:
    """Whether any of the part stands above the face's plane."""
    heights_mm = transform_points(inverse(face.pose.matrix()), scene.mesh.vertices_mm)[:, 2]
    return bool(heights_mm.max() > LIFT_MM)


def footprint(
    scene: PlanningScene, face: Face, table_from_camera: Array, pixel_mm: float
) -> shapely.Polygon:
    poses = face_from_cameras(scene, face, table_from_camera)
    return area_within(scene.optics.bounds(poses, pixel_mm, face.finish == "gloss"))


def unlit_area(scene: PlanningScene, face: Face, table_from_camera: Array) -> shapely.Geometry:
    """Where a gloss face may mirror the LCD's edge, which the models would take for a flaw."""
    if face.finish != "gloss" or not scene.optics.has_lcd_on_arm:
        return shapely.Polygon()
    lit = area_within(scene.optics.mirror_bounds(face_from_cameras(scene, face, table_from_camera)))
    return face.surface().envelope - lit.buffer(_SPARE_MM, join_style="mitre")


def hidden_area(scene: PlanningScene, face: Face, table_from_camera: Array) -> shapely.Geometry:
    """Where the part hides the face from the camera or, if it is gloss, from the LCD."""
    if not is_overlooked(scene, face):
        return shapely.Polygon()
    cameras_mm = face_from_cameras(scene, face, table_from_camera)[:, :3, 3]
    reach = shapely.Point(cameras_mm.mean(axis=0)[:2]).buffer(2 * _SIGHT_MM)
    left, bottom, right, top = face.surface().intersection(reach).buffer(2).bounds
    x, y = np.meshgrid(np.arange(left, right, _PITCH_MM), np.arange(bottom, top, _PITCH_MM))
    on_face = shapely.contains_xy(face.surface(), x, y)
    points_mm = np.column_stack([x[on_face], y[on_face], np.full(on_face.sum(), LIFT_MM)])
    pose = face.pose.matrix()
    starts_mm, hidden = transform_points(pose, points_mm), np.zeros(x.shape, np.uint8)
    for camera_mm in cameras_mm:
        for mirror in [(1, 1, 1), (-1, -1, 1)][: 1 + (face.finish == "gloss")]:
            directions = (camera_mm - points_mm) * mirror @ pose[:3, :3].T
            hidden[on_face] |= scene.mesh.blocks(starts_mm, directions)
    if face.finish == "gloss" and scene.optics.has_lcd_on_arm:
        # Beside a wall the mirrored ray may pass, and yet too little white light arrive.
        lcd_mm = transform_points(table_from_camera, scene.optics.lcd_points_mm())
        shaded = scene.mesh.blocks(starts_mm, lcd_mm[:, None] - starts_mm).mean(axis=0)
        hidden[on_face] |= shaded > MOST_SHADED
    # The shadow's true edge lies anywhere up to the next ray.
    hidden = np.asarray(cv2.dilate(hidden, np.ones((3, 3), np.uint8)), np.uint8)
    steps = np.diff(hidden.astype(np.int8), axis=1, prepend=0, append=0)
    (rows, starts), (_, ends) = np.nonzero(steps > 0), np.nonzero(steps < 0)
    runs = shapely.union_all(shapely.box(starts, rows, ends, rows + 1))
    origin_mm = np.array([left, bottom]) - _PITCH_MM / 2
    return shapely.transform(runs, lambda cells: origin_mm + cells * _PITCH_MM)


def zones_of(face: Face) -> Iterator[tuple[str, Limits]]:
    """The face's own limits, then each zone's."""
    yield face.name, face.limits
    yield from ((f"{face.name}/{zone.name}", zone.limits) for zone in face.zones if zone.limits)


def smallest_flaws(pixel_mm: float, workspace: WorkspaceSettings, measures_depth: bool) -> Limits:
    """Zero for dents where no light measures them."""
    sizes = {name: math.ceil(100 * px * pixel_mm) / 100 for name, px in _PIXELS_NEEDED.items()}
    return Limits(dent_depth_um=_shallowest_dent_um(workspace) * measures_depth, **sizes)


def coarsest_pixel_mm(face: Face, optics: HeadOptics) -> float:
    """What the strictest limit on the face allows. Refuses one that the optics cannot meet."""
    workspace, coarsest_mm = optics.workspace, _COARSEST_PIXEL_MM
    for zone, limits in zones_of(face):
        if 0 < limits.dent_depth_um < _shallowest_dent_um(workspace):
            raise PlanError(
                f"{zone}: dents under {_shallowest_dent_um(workspace):g} µm are lost in paint that"
                f" waves by {workspace.waviness_mrad:g} mrad, at any lens or distance. Raise"
                f" dent_depth_um from {limits.dent_depth_um:g}, or state a smoother paint in"
                " workspace.waviness_mrad"
            )
        for name, pixels in _PIXELS_NEEDED.items():
            if limit_mm := getattr(limits, name):
                _require(limit_mm / pixels, f"{zone}: {name} {limit_mm:g}", optics)
                coarsest_mm = min(coarsest_mm, limit_mm / pixels)
    _require(coarsest_mm, f"{face.name}: inspection", optics)
    return coarsest_mm


def _require(pixel_mm: float, what: str, optics: HeadOptics) -> None:
    workspace, too_coarse = optics.workspace, optics.central_pixel_mm / pixel_mm
    if too_coarse > 1:
        lens_mm = math.ceil(10 * workspace.lens_mm * too_coarse) / 10
        raise PlanError(
            f"{what} needs pixels of {pixel_mm:.3f} mm, but the {workspace.lens_mm:g} mm lens at"
            f" {workspace.focus_mm:g} mm gives {optics.central_pixel_mm:.3f} mm. Fit a lens of at"
            f" least {lens_mm:g} mm, or work from {math.floor(workspace.focus_mm / too_coarse)} mm"
            " or nearer, and calibrate again"
        )


def _shallowest_dent_um(workspace: WorkspaceSettings) -> float:
    slope_mrad = _SLOPE_OVER_WAVINESS * workspace.waviness_mrad
    return round(slope_mrad * _WIDEST_DENT_MM / 2 / _BOWL_SLOPE, 1)

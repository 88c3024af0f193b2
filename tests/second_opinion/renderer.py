"""Fills in a capture's template with Mitsuba 3. It reads the template, and nothing of the cell's.

Light adds up, so each stop is traced once and all its shots are formed from that. Mirrored light
is followed through each part of each pixel. Diffuse light changes slowly, so it is summed over
patches of the LCD at a lattice of pixels. Light bounces once, and the sheet has no wall.
"""

import ctypes.util
import json
import os
import shutil

import cv2
import numpy as np
import shapely
from scipy.spatial import Delaunay
from scipy.spatial.transform import Rotation

from tests.second_opinion.panels import PAINTS, TEXTURE_PITCH_MM

# Mitsuba aborts the process with Debian's default LLVM, and reads this as it is imported.
LLVM = os.environ.get("DRJIT_LIBLLVM_PATH") or ctypes.util.find_library("LLVM-19")
if LLVM is None:
    raise ImportError("Mitsuba needs LLVM 19. Install libllvm19, or set DRJIT_LIBLLVM_PATH")
os.environ["DRJIT_LIBLLVM_PATH"] = LLVM

import drjit as dr  # noqa: E402
import mitsuba as mi  # noqa: E402

mi.set_variant("llvm_ad_mono")
dr.set_thread_count(1)

_LEVELS_PER_US = 0.028
"""Of a pixel that looks straight at the white LCD. White paint then stays just under saturation."""
_ELECTRONS_PER_LEVEL, _READ_NOISE_LEVELS = 40, 0.4
_FOCUS_MM, _APERTURE_MM = 250, 1.5
_LCD_BLACK = 0.001
_RING_RADIUS_MM, _RING_INTENSITY_MM2 = 35, 4.5e5
_DUST_ALBEDO = 0.5
_MESH_PITCH_MM = 3
_SAMPLES, _FLAW_RAYS = 5, 600_000
_LATTICE_STEPS = {5: 2, 13: 8, 34: 21, 89: 55}
"""By the count of samples in a pixel: Fibonacci lattices, which cover a square evenly."""


def _opaque(*values):
    """Numbers that do not become part of a kernel, which then serves every stop and panel."""
    return [dr.opaque(mi.Float, float(value)) for value in values]


def _turned(pose, vector):
    return mi.Vector3f([dr.dot(mi.Vector3f(_opaque(*row[:3])), vector) for row in pose[:3]])


def _origin(pose):
    return mi.Point3f(_opaque(*pose[:3, 3]))


def _jolt(rng, shift_mm, turn_deg):
    """A rigid motion of up to this much along and about each axis."""
    motion = np.eye(4)
    turn = Rotation.from_rotvec(rng.uniform(-1, 1, 3) * turn_deg, degrees=True)
    motion[:3, :3], motion[:3, 3] = turn.as_matrix(), rng.uniform(-1, 1, 3) * shift_mm
    return motion


class _Map:
    """Layers of values over a rectangle, from the middle of the first cell."""

    def __init__(self, layers, first_mm, pitch_mm):
        self._texture = mi.Texture2f(mi.TensorXf(np.ascontiguousarray(layers, np.float32)))
        self._corner = mi.Point2f(_opaque(*(first_mm - np.divide(pitch_mm, 2))))
        self._size = mi.Vector2f(_opaque(*np.multiply(layers.shape[1::-1], pitch_mm)))

    def at(self, x_mm, y_mm):
        where = (mi.Point2f(x_mm, y_mm) - self._corner) / self._size
        return self._texture.eval(where, dr.all((where > 0) & (where < 1)))


class _Camera:
    def __init__(self, camera):
        self.shape = (camera["height_px"], camera["width_px"])
        self._centre, self._focal = (
            np.array([camera[f"{name}x_px"], camera[f"{name}y_px"]]) for name in "cf"
        )
        self._distortion = camera["distortion"]
        rows, columns = np.indices(self.shape)
        off_axis = ((np.dstack([columns, rows]) - self._centre) / self._focal) ** 2
        self.vignetting = np.float32(1 / (1 + off_axis.sum(axis=2)))
        self.filters = rows % 2 + columns % 2
        """Red, green or blue, as BayerRG8 has them."""

    def rays(self, part_from_camera, column, row):
        k1, k2, p1, p2, k3 = self._distortion
        seen_x, seen_y = (
            (px - float(centre)) / float(focal)
            for px, centre, focal in zip((column, row), self._centre, self._focal, strict=True)
        )
        x, y = seen_x, seen_y
        for _ in range(5):
            r2 = x * x + y * y
            radial = 1 + r2 * (k1 + r2 * (k2 + r2 * k3))
            x, y = (
                (seen_x - 2 * p1 * x * y - p2 * (r2 + 2 * x * x)) / radial,
                (seen_y - 2 * p2 * x * y - p1 * (r2 + 2 * y * y)) / radial,
            )
        heading = dr.normalize(_turned(part_from_camera, mi.Vector3f(x, y, 1)))
        return mi.Ray3f(_origin(part_from_camera), heading)

    def window(self, part_from_camera, points_mm):
        """The rows and columns in which these points show."""
        inside = (points_mm - part_from_camera[:3, 3]) @ part_from_camera[:3, :3]
        matrix = np.r_[np.c_[np.diag(self._focal), self._centre], [[0, 0, 1]]]
        zero, distortion = np.zeros(3), np.array(self._distortion, float)
        pixels = cv2.projectPoints(inside, zero, zero, matrix, distortion)[0][:, 0, ::-1]
        low, high = (
            np.clip(px, 0, self.shape).astype(int) for px in (pixels.min(0) - 3, pixels.max(0) + 4)
        )
        return slice(low[0], high[0]), slice(low[1], high[1])

    def blur_px(self, lens_px, distance_mm):
        defocus_px = _APERTURE_MM * abs(1 / _FOCUS_MM - 1 / distance_mm) * self._focal[0]
        return float(np.hypot(lens_px, defocus_px / 4))


class _Lcd:
    """In its own frame. It shines along −z, a little less towards its corners."""

    def __init__(self, template, size, rng):
        self._template, self._gamma = template, rng.uniform(2.15, 2.25)
        self._falloff = rng.uniform(0.02, 0.08)
        self._size_mm = np.array([size["width_mm"], size["height_mm"]])
        half = [*map(float, self._size_mm / 2)]
        place = mi.ScalarTransform4f().translate([*half, 0]).scale([*half, 1])
        self.scene = mi.load_dict(
            {"type": "scene", "lcd": {"type": "rectangle", "to_world": place}}
        )
        self._shown = {}

    def _light(self, file):
        levels = cv2.imread(str(self._template / file), cv2.IMREAD_GRAYSCALE)
        response = _LCD_BLACK + (1 - _LCD_BLACK) * np.linspace(0, 1, 256) ** self._gamma
        # The lens is focused on the part, and blurs the LCD by more than four of its pixels.
        light = cv2.resize(
            cv2.LUT(levels, np.float32(response)), None, None, 0.25, 0.25, cv2.INTER_AREA
        )
        y, x = (np.linspace(-1, 1, count, dtype=np.float32) ** 2 for count in light.shape)
        return light * (1 - self._falloff * (x + y[:, None]))

    def showing(self, files):
        """A map of the pictures' radiance, and the pictures themselves."""
        if files not in self._shown:
            pictures = [self._light(file) for file in files]
            pitch_mm = self._size_mm / pictures[0].shape[::-1]
            self._shown[files] = _Map(np.dstack(pictures), pitch_mm / 2, pitch_mm), pictures
        return self._shown[files]

    def patches(self, files, part_from_lcd, counts):
        """Their places, the way they face, and each one's intensity in each picture."""
        pitch_mm = self._size_mm / counts
        places_mm = (np.indices(counts[::-1])[::-1].reshape(2, -1).T + 0.5) * pitch_mm
        radiance = [
            cv2.resize(picture, counts, interpolation=cv2.INTER_AREA).ravel()
            for picture in self.showing(files)[1]
        ]
        places_mm = places_mm @ part_from_lcd[:3, :2].T + part_from_lcd[:3, 3]
        return places_mm, -part_from_lcd[:3, 2], np.transpose(radiance) * pitch_mm.prod()


def _ring(part_from_camera, lit):
    """As patches. Its own mirror image falls beside the panel, and is left out."""
    around_rad = np.linspace(0, 2 * np.pi, 12, endpoint=False)
    places_mm = _RING_RADIUS_MM * np.c_[np.cos(around_rad), np.sin(around_rad)]
    places_mm = places_mm @ part_from_camera[:3, :2].T + part_from_camera[:3, 3]
    return places_mm, part_from_camera[:3, 2], np.outer(np.full(12, _RING_INTENSITY_MM2 / 12), lit)


class _Surface:
    """The panel as a mesh, with finer maps of its slopes and finish."""

    def __init__(self, panel):
        self.panel, flaw = panel, panel.flaw
        self.scene = mi.load_dict({"type": "scene", "panel": self._mesh()})
        first_mm, layers = panel.texture()
        self._paint = _Map(layers, first_mm, [TEXTURE_PITCH_MM] * 2)
        along, across = self._over_flaw(flaw.detail_mm / 30, 1500)
        pitch_mm = [along[0, 1] - along[0, 0], across[1, 0] - across[0, 0]]
        slopes = np.dstack(np.gradient(flaw.height_mm(along, across), *pitch_mm[::-1])[::-1])
        layers = np.dstack([slopes @ panel.flaw_from_part, flaw.matt(along, across)])
        self._flaw = _Map(layers, -np.array(flaw.reach_mm), pitch_mm)
        self.around_flaw_mm = self._on_part(*self._over_flaw(0.01, 5))

    def _over_flaw(self, pitch_mm, most):
        reaches_mm = self.panel.flaw.reach_mm
        return np.meshgrid(
            *(np.linspace(-mm, mm, min(int(2 * mm / pitch_mm) + 2, most)) for mm in reaches_mm)
        )

    def _on_part(self, along, across):
        flat = np.c_[along.ravel(), across.ravel()] @ self.panel.flaw_from_part
        return self._lifted(flat + self.panel.centre_mm)

    def _lifted(self, points_mm):
        return np.c_[points_mm, self.panel.height_mm(points_mm)]

    def _mesh(self):
        material = self.panel.sheet.material
        left, bottom, right, top = material.bounds
        inner_mm = np.mgrid[left:right:_MESH_PITCH_MM, bottom:top:_MESH_PITCH_MM].reshape(2, -1).T
        pitch_mm = max(self.panel.flaw.detail_mm / 10, 0.05)
        inner_mm = np.r_[inner_mm, self._on_part(*self._over_flaw(pitch_mm, 120))[:, :2]]
        # With no other point so near the border, triangles follow it.
        inner_mm = inner_mm[shapely.contains_xy(material.buffer(-0.3), *inner_mm.T)]
        points_mm = np.r_[shapely.get_coordinates(material.boundary.segmentize(0.5)), inner_mm]
        corners = Delaunay(points_mm).simplices
        corners = corners[shapely.contains_xy(material, *points_mm[corners].mean(axis=1).T)]
        mesh = mi.Mesh("panel", len(points_mm), len(corners))
        buffers = mi.traverse(mesh)
        buffers["vertex_positions"] = mi.Float(np.float32(self._lifted(points_mm)).ravel())
        buffers["faces"] = mi.UInt32(np.uint32(corners).ravel())
        buffers.update()
        return mesh

    def at(self, point):
        """The normal, and the shares of the surface that are dust and that are matt."""
        slope_x, slope_y, dust = self._paint.at(point.x, point.y)
        offset = mi.Vector2f(point.x, point.y) - mi.Vector2f(_opaque(*self.panel.centre_mm))
        local = (dr.dot(mi.Vector2f(_opaque(*row)), offset) for row in self.panel.flaw_from_part)
        flaw_x, flaw_y, matt = self._flaw.at(*local)
        normal = dr.normalize(mi.Vector3f(-slope_x - flaw_x, -slope_y - flaw_y, 1))
        return normal, dust, matt * (1 - dust)


class Studio:
    """One panel on a grey table, in a cell that differs a little from its calibration."""

    def __init__(self, template, panel):
        self.description = json.loads((template / "capture.json").read_text())
        self._rng = rng = np.random.default_rng([panel.seed, 2])
        self._camera = _Camera(self.description["camera"])
        self._lcd = _Lcd(template, self.description["lcd"], rng)
        self._surface = _Surface(panel)
        self._coat = mi.load_dict({"type": "plastic", "diffuse_reflectance": 1.0, "int_ior": 1.5})
        self._cloth = mi.load_dict({"type": "diffuse", "reflectance": 1.0})
        self._paint = np.float32(PAINTS[panel.truth["paint"]])[self._camera.filters]
        self._table_albedo = rng.uniform(0.2, 0.35)
        self._placement = _jolt(rng, (2.5, 2.5, 0.1), (0.03, 0.03, 1.5))
        self._camera_error, self._lcd_error = _jolt(rng, 0.1, 0.02), _jolt(rng, 0.3, 0.05)
        self._lens_px, self._daylight = rng.uniform(0.4, 0.7), rng.uniform(0.002, 0.015)
        gains = 1 + 0.003 * rng.standard_normal(self._camera.shape, np.float32)
        self._response = gains * self._camera.vignetting * np.float32(_LEVELS_PER_US)

    def frames(self, stop):
        """One for each of the stop's shots."""
        camera_pose = self._placement @ np.array(stop["part_from_camera"]) @ self._camera_error
        lcd_pose = self._placement @ np.array(stop["part_from_lcd"]) @ self._lcd_error
        files = tuple(shot["lcd"] for shot in stop["shots"])
        blur_px = self._camera.blur_px(self._lens_px, -camera_pose[2, 3] / camera_pose[2, 2])
        *mirrored, gloss, table, paint, paint_x, paint_y, pale, pale_x, pale_y = self._trace_frame(
            camera_pose, lcd_pose, files
        )

        def blurred(layer):
            return cv2.GaussianBlur(layer, (0, 0), blur_px)

        def enlarged(light):
            return cv2.resize(light, self._camera.shape[::-1])

        # Light on the panel is smooth, so one blur of the albedos serves every shot.
        albedos = [
            self._paint * blurred(painted) + blurred(unpainted)
            for painted, unpainted in ((paint, pale), (paint_x, pale_x), (paint_y, pale_y))
        ]
        table *= self._table_albedo

        # The LCD casts soft shadows on the table, and the ring lamp sharp ones.
        sources = [(*(self._lcd.patches(files, lcd_pose, n) for n in ((34, 19), (12, 7))), 8)]
        if any(lit := ["ring" in shot["lamps"] for shot in stop["shots"]]):
            sources.append((_ring(camera_pose, lit), _ring(camera_pose, lit), 1))
        table_mm, on_panel, on_table = stop["part_from_table"][2][3], 0, []
        for fine, coarse, shadow_px in sources:
            on_panel += self._diffuse(camera_pose, 0, self._coat, 20, *fine)
            on_table += [self._diffuse(camera_pose, table_mm, self._cloth, shadow_px, *coarse)[0]]
        daylight = self._daylight * (blurred(gloss + table) + albedos[0])
        for number, shot in enumerate(stop["shots"]):
            table_light = sum(enlarged(light[..., number]) for light in on_table)
            radiance = blurred(mirrored[number] + table * table_light) + daylight
            for albedo, light in zip(albedos, on_panel, strict=True):
                radiance += albedo * enlarged(light[..., number])
            yield self._expose(radiance, shot["exposure_us"])

    def _expose(self, radiance, exposure_us):
        levels = np.maximum(radiance, 0) * self._response * np.float32(exposure_us)
        noise = np.sqrt(levels / _ELECTRONS_PER_LEVEL + _READ_NOISE_LEVELS**2)
        levels += noise * self._rng.standard_normal(levels.shape, np.float32)
        return np.rint(levels).clip(0, 255).astype(np.uint8)

    def _trace_frame(self, camera_pose, lcd_pose, files):
        """With more samples around a small flaw, whose slopes change within a pixel."""
        whole = tuple(slice(0, count) for count in self._camera.shape)
        layers = self._trace(camera_pose, lcd_pose, files, whole, _SAMPLES)
        window = self._camera.window(camera_pose, self._surface.around_flaw_mm)
        pixels = layers[0][window].size
        affordable = [count for count in _LATTICE_STEPS if 0 < count * pixels <= _FLAW_RAYS]
        if self._surface.panel.truth["flaw"] and max(affordable, default=0) > _SAMPLES:
            finer = self._trace(camera_pose, lcd_pose, files, window, max(affordable))
            for layer, patch in zip(layers, finer, strict=True):
                layer[window] = patch
        return layers

    def _trace(self, camera_pose, lcd_pose, files, window, samples):
        """By pixel: each picture's mirrored radiance, then what scatters light and its lean."""
        shape = [int(span.stop - span.start) for span in window]
        count, step, width = (
            dr.opaque(mi.UInt32, each) for each in (samples, _LATTICE_STEPS[samples], shape[1])
        )
        index = dr.arange(mi.UInt32, shape[0] * shape[1] * samples)
        pixel, sample = index // count, index % count
        top, left = _opaque(*(span.start - 0.5 for span in window))
        ray = self._camera.rays(
            camera_pose,
            left + mi.Float(pixel % width) + (mi.Float(sample) + 0.5) / mi.Float(count),
            top
            + mi.Float(pixel // width)
            + (mi.Float(sample * step % count) + 0.5) / mi.Float(count),
        )
        hit = self._surface.scene.ray_intersect_preliminary(ray, coherent=True)
        on_panel = hit.is_valid()
        point = ray(dr.select(on_panel, hit.t, 0))
        normal, dust, matt = self._surface.at(point)
        painted = dr.select(on_panel, 1 - dust - matt, 0)
        (matt_albedo,) = _opaque(self._surface.panel.flaw.matt_albedo)
        pale = dr.select(on_panel, _DUST_ALBEDO * dust + matt_albedo * matt, 0)

        where = dr.zeros(mi.SurfaceInteraction3f)
        where.sh_frame = mi.Frame3f(normal)
        where.wi = where.to_local(-ray.d)
        mirror_only = mi.BSDFContext()
        mirror_only.type_mask = int(mi.BSDFFlags.DeltaReflection)
        bounce, fresnel = self._coat.sample(mirror_only, where, 0.5, mi.Point2f(0.5), on_panel)
        onward = mi.Ray3f(point + mi.Vector3f(0, 0, 0.01), where.to_world(bounce.wo))
        free = on_panel & ~self._surface.scene.ray_test(onward, True, on_panel)
        gloss = dr.select(free, fresnel[0] * painted, 0)

        lcd_from_part = np.linalg.inv(lcd_pose)
        start = _origin(lcd_from_part) + _turned(lcd_from_part, mi.Vector3f(point))
        to_lcd = mi.Ray3f(start, _turned(lcd_from_part, onward.d))
        landing = self._lcd.scene.ray_intersect_preliminary(to_lcd, coherent=True, active=free)
        lands = free & landing.is_valid()
        spot = to_lcd(dr.select(lands, landing.t, 0))
        pictures = self._lcd.showing(files)[0].at(spot.x, spot.y)
        layers = [
            *(dr.select(lands, gloss * light, 0) for light in pictures),
            dr.select(lands, 0, gloss),
            dr.select(on_panel, mi.Float(0), 1),
            *(share * part for share in (painted, pale) for part in (normal.z, normal.x, normal.y)),
        ]
        dr.eval(layers)
        mean = np.full(samples, 1 / samples, np.float32)
        return [(np.asarray(each).reshape(-1, samples) @ mean).reshape(shape) for each in layers]

    def _diffuse(self, camera_pose, level_mm, bsdf, pitch_px, places_mm, facing, intensities):
        """A level white surface's radiance in each shot, then its gain by a lean along x and y."""
        rows, columns = (-(-count // pitch_px) for count in self._camera.shape)
        count = len(places_mm)
        index = dr.arange(mi.UInt32, rows * columns * count)
        pixel = index // count
        ray = self._camera.rays(
            camera_pose,
            (mi.Float(pixel % columns) + 0.5) * (self._camera.shape[1] / columns) - 0.5,
            (mi.Float(pixel // columns) + 0.5) * (self._camera.shape[0] / rows) - 0.5,
        )
        point = ray((level_mm - ray.o.z) / ray.d.z)
        patch = dr.gather(mi.Point3f, mi.Float(np.float32(places_mm).ravel()), index % count)
        heading, distance2 = dr.normalize(patch - point), dr.squared_norm(patch - point)
        where = dr.zeros(mi.SurfaceInteraction3f)
        where.wi = -ray.d
        share = dr.maximum(-dr.dot(heading, mi.Vector3f(_opaque(*facing))), 0) / distance2
        share *= bsdf.eval(mi.BSDFContext(), where, heading)[0]
        if level_mm < 0:
            share = dr.select(self._surface.scene.ray_test(mi.Ray3f(point, heading)), 0, share)
        shares = [share, share * heading.x / heading.z, share * heading.y / heading.z]
        dr.eval(shares)
        summed = [np.asarray(each).reshape(-1, count) @ np.float32(intensities) for each in shares]
        return np.reshape(summed, (3, rows, columns, -1))


def render(template, panel, folder):
    """Makes `folder` a capture of the panel, with its truth.json."""
    shutil.copytree(template, folder)
    studio = Studio(template, panel)
    for stop in studio.description["stops"]:
        for shot, frame in zip(stop["shots"], studio.frames(stop), strict=True):
            assert cv2.imwrite(str(folder / shot["file"]), frame)
    (folder / "truth.json").write_text(json.dumps(panel.truth, indent=1))

"""From a mesh and an example recipe to a plan for the whole part."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

import numpy as np
import shapely

from cell.commissioning.planning.cover import (
    MOST_VIEWS,
    FacePlan,
    PlannedView,
    coarsest_pixels_mm,
    cover_face,
    measure_cover,
    too_many_views,
)
from cell.commissioning.planning.landmarks import landmarks
from cell.commissioning.planning.load_pose import choose_load_pose
from cell.commissioning.planning.route import cycle_s, optimised_route
from cell.commissioning.planning.scene import (
    PlanningScene,
    coarsest_pixel_mm,
    smallest_flaws,
    unlit_area,
)
from cell.commissioning.planning.surfaces import SIDE_NAMES, Surface, find_surfaces, outlines_around
from cell.configuration.calibration import Calibration
from cell.configuration.faces import Face, FaceRegion, Limits, Zone
from cell.configuration.inspected import UNREACHABLE
from cell.configuration.recipe import Omission, PlacementCheck, Recipe, RecipeSide, RecipeView
from cell.configuration.settings import Settings
from cell.control.paths import PlanError
from cell.geometry.mesh import Mesh
from cell.geometry.transforms import Array
from cell.inspection.registration.turn_over import confusable_sides

_MOST_FACES = 32
_SLIGHT_SHARE = 0.1
"""More of a flat face than this is not given up by a pattern."""
_OUT_OF_REACH = "hidden by the part, or the head has no room to see it"
_INHERITED = {"finish", "edge_margin_mm", "limits", "min_views"}


@dataclass(frozen=True)
class PlanRequest:
    mesh: Mesh
    like: Recipe
    """Gives the lights, the load pose and a face's rules: its namesake's, or the first face's."""
    both_sides: bool = False
    exclusions: Mapping[str, str] = field(default_factory=dict)
    """Reasons, by a surface's name or a pattern with * and ?."""
    at_focus: bool = False
    """Keeps every view at the focused distance, though it takes more of them."""
    unseen_because: str | None = None
    """The reason for whatever cannot be inspected, and has none in `exclusions`."""

    def names(self, name: str) -> bool:
        return name in map(str.lower, self.exclusions)

    def reason(self, name: str) -> str | None:
        """A name in full comes before a pattern."""
        matches = [each for each in self.exclusions if fnmatchcase(name, each.lower())]
        matches.sort(key=lambda each: each.lower() != name)
        return self.exclusions[matches[0]] if matches else self.unseen_because


@dataclass(frozen=True)
class UninspectedArea:
    """Surface that the plan does not inspect."""

    name: str
    area_mm2: float
    obstacle: str
    excluded_because: str | None


@dataclass(frozen=True, eq=False)
class ViewPlan:
    recipe: Recipe
    """Not to be used while any uninspected area lacks its reason."""
    scenes: list[PlanningScene]
    surfaces: list[Surface]
    faces: dict[str, FacePlan]
    views: dict[str, PlannedView]
    uninspected: list[UninspectedArea]
    smallest: dict[str, Limits]
    """By face, and by face/zone."""
    cycle_s: float

    @property
    def unexcused(self) -> list[UninspectedArea]:
        return [area for area in self.uninspected if area.excluded_because is None]

    @property
    def visible_mm2(self) -> float:
        return sum(each.area_mm2 for each in self.surfaces if each.side is not None)

    def inspected_mm2(self, face: str) -> float:
        return sum(each.inspected().area for each in self.recipe.faces() if each.name == face)


def make_plan(
    request: PlanRequest,
    settings: Settings,
    calibration: Calibration,
    report: Callable[[str], None] = lambda _: None,
) -> ViewPlan:
    return _Planner(request, settings, calibration, report).plan()


def recipe_view(
    scene: PlanningScene,
    name: str,
    face: Face,
    posture: Array,
    via: Sequence[Array],
    hidden: shapely.Geometry,
) -> RecipeView:
    pose = scene.robot.table_from_camera(posture)
    outlines = [*outlines_around(hidden), *outlines_around(unlit_area(scene, face, pose))]
    return RecipeView(
        name=name,
        face=face.name,
        **dict(scene.robot.position(posture)),
        via=tuple(map(scene.robot.position, via)),
        hidden=tuple(FaceRegion(corners_mm=corners) for corners in outlines),
        edges=landmarks(scene, pose, face),
    )


def _require_provable_turn(recipe: Recipe) -> None:
    for earlier, later in confusable_sides(recipe):
        if earlier.faces[0].min_views < 2 and not later.turning_trusted_because:
            raise PlanError(
                "Both sides have the same outline, so only overlapping views can show that the"
                " part was turned over. Use --min-views 2"
            )


class _Planner:
    def __init__(
        self,
        request: PlanRequest,
        settings: Settings,
        calibration: Calibration,
        report: Callable[[str], None],
    ) -> None:
        self._request, self._settings, self._report = request, settings, report
        lying = [request.mesh, *([request.mesh.turned_over()] if request.both_sides else [])]
        self._scenes = [
            PlanningScene(settings, calibration, each, request.like.placement) for each in lying
        ]
        self._lcd_is_fixed = calibration.display and not self._scenes[0].optics.has_lcd_on_arm
        self._surfaces = find_surfaces(lying)
        self._faces: dict[str, FacePlan] = {}
        self._views: dict[str, PlannedView] = {}
        self._uninspected: list[UninspectedArea] = []
        self._smallest: dict[str, Limits] = {}

    def plan(self) -> ViewPlan:
        like, robot = self._request.like, self._scenes[0].robot
        self._require_known_names()
        wanted: list[list[tuple[Face, float]]] = [[] for _ in self._scenes]
        for surface in self._surfaces:
            reason = self._request.reason(surface.name)
            # A pattern excuses what cannot be inspected. A sound face must be named in full.
            is_named = self._request.names(surface.name)
            if surface.face and surface.side is not None and not is_named:
                face = self._with_rules(surface.face)
                if face.finish == "gloss" and self._lcd_is_fixed:
                    raise PlanError(
                        f"Gloss face {face.name} needs the LCD on the arm to be planned."
                        " Use `cell teach`"
                    )
                wanted[surface.side].append((face, coarsest_pixel_mm(face, self._scenes[0].optics)))
            else:
                reason = surface.obstacle if surface.side is None else reason
                self._uninspected.append(
                    UninspectedArea(
                        surface.name, surface.area_mm2, surface.obstacle or "flat", reason
                    )
                )
        for name, faces in zip(SIDE_NAMES, wanted, strict=False):
            if not faces:
                found = "; ".join(f"{area.name}: {area.obstacle}" for area in self._uninspected[:5])
                raise PlanError(
                    f"The {name} has no flat face to inspect ({found}). Check --up and --units"
                )
            if len(faces) > _MOST_FACES:
                smallest = ", ".join(face.name for face, _ in faces[_MOST_FACES:])
                raise PlanError(f"A side has at most {_MOST_FACES} faces. Exclude {smallest}")
        usual = robot.posture(like.load_pose)
        home = choose_load_pose(self._scenes, usual)
        sides = [self._plan_side(number, faces, home) for number, faces in enumerate(wanted)]
        kept = {face.name for side in sides for face in side.faces}
        # A face that is wholly out of reach is listed as any other face that is left out.
        dropped = {f"{name}-{UNREACHABLE}": name for name in self._faces.keys() - kept}
        omissions = [
            Omission(
                name=dropped.get(area.name, area.name),
                area_mm2=round(area.area_mm2),
                because=area.excluded_because or area.obstacle,
            )
            for area in self._uninspected
        ]
        changes = {
            "cad": None,
            "load_pose": robot.position(home),
            "placement": self._placement(usual, home),
            "sides": sides,
            "not_inspected": omissions,
        }
        recipe = Recipe.model_validate(dict(like) | changes)
        _require_provable_turn(recipe)
        took_s = cycle_s(recipe, robot, self._settings)
        return ViewPlan(
            recipe,
            self._scenes,
            self._surfaces,
            self._faces,
            self._views,
            self._uninspected,
            self._smallest,
            took_s,
        )

    def _require_known_names(self) -> None:
        names = [surface.name for surface in self._surfaces]
        possible = [
            *names,
            *(f"{each.name}-{UNREACHABLE}" for each in self._surfaces if each.face),
        ]
        for pattern in self._request.exclusions:
            if not any(fnmatchcase(name, pattern.lower()) for name in possible):
                raise PlanError(f"No surface is named {pattern}. This part has {', '.join(names)}")

    def _with_rules(self, face: Face) -> Face:
        examples = self._request.like.faces()
        namesake = next((each for each in examples if each.name == face.name), None)
        rules = {name: getattr(namesake or examples[0], name) for name in _INHERITED}
        floors = (namesake or examples[0]).floors.model_dump(exclude_defaults=True)
        rules["floors"] = {"waviness_mrad": self._settings.workspace.waviness_mrad} | floors
        if namesake:
            rules["zones"] = [z for z in namesake.zones if not z.name.startswith(f"{UNREACHABLE}-")]
        return Face.model_validate(dict(face) | rules)

    def _placement(self, usual: Array, home: Array) -> PlacementCheck:
        """From another load pose, the exposure follows the square of the distance to the part."""
        placement, scene = self._request.like.placement, self._scenes[0]
        if np.array_equal(usual, home):
            return placement
        tops_mm = (
            self._request.like.faces()[0].pose.position_mm,
            (0, 0, scene.mesh.bounds_mm[1, 2]),
        )
        before_mm, now_mm = (
            np.linalg.norm(scene.robot.table_from_camera(posture)[:3, 3] - top_mm)
            for posture, top_mm in zip((usual, home), tops_mm, strict=True)
        )
        exposure_us = min(
            round(placement.light.exposure_us * float(now_mm / before_mm) ** 2), 10**6
        )
        light = placement.light.model_copy(update={"exposure_us": exposure_us})
        return placement.model_copy(update={"light": light})

    def _plan_side(self, number: int, wanted: list[tuple[Face, float]], home: Array) -> RecipeSide:
        scene, name = self._scenes[number], SIDE_NAMES[number]
        spots = scene.optics.spots_from_camera[: 1 if self._request.at_focus else None]
        covers, postures = [], []
        for face, pixel_mm in wanted:
            self._report(f"Choosing views of {face.name}")
            cover, its_postures = cover_face(scene, face, pixel_mm, home, spots)
            covers.append(cover)
            postures += its_postures
            if len(postures) > MOST_VIEWS:
                raise too_many_views(f"The {name}")
        if not postures:
            raise PlanError(
                f"The head cannot reach any face of the {name}. Check --height-mm, the"
                " calibration, the joint limits and workspace.obstacles"
            )
        self._report(f"Ordering {len(postures)} views")
        slots = [slot for cover in covers for slot in cover.slots]
        *stops, last = optimised_route(scene, slots, postures, home)

        faces: list[Face] = []
        planned: list[tuple[Face, PlannedView]] = []
        for (face, pixel_mm), cover in zip(wanted, covers, strict=True):
            plan = self._faces[face.name] = measure_cover(scene, face, pixel_mm, cover)
            planned += [(face, view) for view in plan.views]
            if (narrowed := self._with_excluded_zones(plan)) is not None:
                faces.append(narrowed)
                self._note_smallest(scene, plan)
        views = []
        for stop in stops:
            assert stop.view is not None
            face, view = planned[stop.view]
            view_name = f"{len(self._views) + 1:02}-{face.name}"
            self._views[view_name] = view
            views.append(recipe_view(scene, view_name, face, stop.posture, stop.via, view.hidden))
        if all(view.edges == () for view in views):
            raise PlanError(
                f"No view of the {name} shows a sharp edge or a hole, so that a lens out of focus"
                " would go unnoticed. Include a face that has one"
            )
        namesake = next((side for side in self._request.like.sides if side.name == name), None)
        return RecipeSide(
            name=name,
            turning_trusted_because=namesake.turning_trusted_because if namesake else None,
            **({"instruction": "Turn the part over, left to right"} if number else {}),
            faces=tuple(sorted(faces, key=lambda face: face.pose.rotation_deg[0])),
            views=tuple(views),
            return_via=tuple(map(scene.robot.position, last.via)),
            edges=landmarks(scene, scene.robot.table_from_camera(home)),
        )

    def _with_excluded_zones(self, plan: FacePlan) -> Face | None:
        """The face with what is uncovered set aside as excluded zones, unless that is all of it."""
        face, uncovered = plan.face, plan.uncovered
        if uncovered.is_empty:
            return face
        name = f"{face.name}-{UNREACHABLE}"
        is_slight = uncovered.area <= _SLIGHT_SHARE * face.inspected().area
        request = self._request
        reason = (
            request.reason(name) if is_slight or request.names(name) else request.unseen_because
        )
        zones = [
            Zone(
                name=f"{UNREACHABLE}-{n}",
                corners_mm=corners,
                excluded_because=reason or _OUT_OF_REACH,
            )
            for n, corners in enumerate(outlines_around(uncovered) if plan.views else (), 1)
        ]
        narrowed = (
            Face.model_validate(dict(face) | {"zones": [*face.zones, *zones]}) if zones else None
        )
        left_out_mm2 = (
            face.inspected().area - narrowed.inspected().area if narrowed else face.surface().area
        )
        self._uninspected.append(UninspectedArea(name, left_out_mm2, _OUT_OF_REACH, reason))
        return narrowed

    def _note_smallest(self, scene: PlanningScene, plan: FacePlan) -> None:
        for zone, pixel_mm in coarsest_pixels_mm(scene, plan).items():
            self._smallest[zone] = smallest_flaws(
                pixel_mm, self._settings.workspace, self._request.like.measures_relief
            )

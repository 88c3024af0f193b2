"""Stored parts to look at: a solid, a sheet with two sides, and photographs."""

from dataclasses import replace

import numpy as np
import trimesh

from cell.configuration.cad import KeptMesh
from cell.inspection.faces import FaceViews, judge_face, judge_part
from cell.inspection.grid import grids_of
from cell.inspection.views import RegisteredView
from cell.records.replay import StoredInspection
from cell.web.result import Result
from models.evidence import FaceEvidence, ScoreMap, Thresholds
from models.sample import View
from tests.support import built_parts as built
from tests.support import stored_parts as parts

LIMITS = {"inclusion_width_mm": 2, "scratch_length_mm": 5}
GREY = (110, 110, 110)


def block():
    """100 × 60 × 30 mm. Its top and its back are inspected, and then its underside."""
    box = trimesh.creation.box(bounds=[(-50, -30, 0), (50, 30, 30)])

    def face(name, height_mm, **pose):
        outline = built.box(-50, -height_mm / 2, 50, height_mm / 2)
        return {"name": name, "outline": outline, "limits": LIMITS, "pose": pose}

    label = {"name": "label", "excluded_because": "a sticker", **built.box(20, -25, 45, -5)}
    top = face("top", 60, position_mm=(0, 0, 30)) | {"zones": [label]}
    back = face("back", 30, position_mm=(0, 30, 15), rotation_deg=(90, 0, 180))
    under = face("under", 60, position_mm=(0, 0, 30))
    mesh = KeptMesh.of(box.vertices, box.faces)
    return built.recipe_of([top, back], [under], mesh=mesh).model_copy(update={"name": "block"})


def sheet():
    return built.recipe_of([built.flat(LIMITS)], [built.flat(LIMITS, "bottom")])


def judged(recipe, *spots, colour=GREY, unseen=()):
    """Each spot is green, and each of `unseen` is a patch that no view saw."""
    faces = {}
    for name, grid in grids_of(recipe, built.MM_PER_PX).items():
        logits = np.full(grid.shape, -10, np.float32)
        kinds = np.zeros((len(built.KINDS), *grid.shape), np.float32)
        image, valid = np.full((*grid.shape, 3), colour, np.uint8), np.ones(grid.shape, bool)
        for spot in (each for each in spots if name in (each.only_on or [name])):
            mask = spot.mask(grid)
            logits[mask], kinds[built.KINDS.index(spot.kind), mask] = spot.logit, spot.kind_logit
            image[mask] = (0, 200, 0)
        for spot in (each for each in unseen if name in each.only_on):
            valid &= ~spot.mask(grid)
        seen = RegisteredView(View({"white": image}, valid, np.eye(3)), valid, None, None)
        views = FaceViews(grid, "white", [seen], lights=recipe.lights)
        views.surface = None
        outlines = ScoreMap("mv_unet", logits, kinds, 1, Thresholds(0, 3), 0)
        faces[name] = judge_face(name, views, FaceEvidence(built.KINDS, [outlines]), 0.9)
    return judge_part(faces, recipe)


def stored(store, recipe, judgement, part_id=None, destinations=()):
    bundle = parts.make_bundle(store.data_dir.parent / "any-bundle")
    started = parts.begin(store, store.keep(recipe, None, bundle), part_id, destinations)
    return store.finish(started, judgement, 1)


def as_released(judgement):
    """As 0.1.0 stored it: marks drawn into the picture, and nothing else to show."""
    explanation = replace(judgement.explanation, uncovered=())
    return replace(judgement, unmarked={}, explanation=explanation)


def result_of(store, record):
    return Result(StoredInspection.load(store.records, record), store.records.picture_files(record))

"""The demo's cover: a crowned shell with rounded edges, drawn and planned on first use."""

from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path

import numpy as np

from cell.commissioning.planning.workflow import CadPart, PlanOptions, plan_part
from cell.inspection.judgement import RULES_VERSION
from cell.simulation.demo.models import cache_root

_INNER_MM = np.array([60.0, 35.0])
"""Half the length and width of its front."""
_RADIUS_MM, _WALL_MM, _CROWN_MM = 25, 6, 1.5
_FACETS = 14
"""In a quarter turn, and along half a side."""


def cover_recipe(config: Path, tell: Callable[[str], None]) -> Path:
    """Raises ConfigError, PlanError or OSError."""
    folder = cache_root() / f"cover-{version('inspection-cell')}-{RULES_VERSION}"
    if not (recipe := folder / "cover.yaml").exists():
        tell(f"First start: planning the cover in {folder}")
        folder.mkdir(parents=True, exist_ok=True)
        write_cover(mesh := folder / "cover.stl")
        options = PlanOptions(models=folder / "models", unseen_because="out of the head's reach")
        plan_part(CadPart(mesh, "mm", "+z", None), config, (), recipe, options, tell).save()
    return recipe


def write_cover(path: Path) -> None:
    """A flat grid is bent down over a radius all round, as a press would do it."""
    import trimesh

    bend_mm = np.linspace(0, _RADIUS_MM * np.pi / 2, _FACETS + 1)[1:]
    beyond_mm = np.append(bend_mm, bend_mm[-1] + _WALL_MM)
    halves = [np.r_[np.linspace(0, mm, _FACETS + 1), mm + beyond_mm] for mm in _INNER_MM]
    blank_mm = np.stack(np.meshgrid(*(np.r_[-half[:0:-1], half] for half in halves)), axis=-1)
    front_mm = blank_mm.clip(-_INNER_MM, _INNER_MM)
    along_mm = np.abs(blank_mm - front_mm).max(axis=-1)
    outwards = (blank_mm - front_mm) / np.linalg.norm(blank_mm - front_mm + 1e-9, axis=-1)[
        ..., None
    ]
    turned_rad = np.minimum(along_mm, bend_mm[-1]) / _RADIUS_MM
    plan_mm = front_mm + outwards * _RADIUS_MM * np.sin(turned_rad)[..., None]
    height_mm = _RADIUS_MM * np.cos(turned_rad) - np.maximum(along_mm - bend_mm[-1], 0)
    height_mm -= _CROWN_MM / 2 * np.square(plan_mm / _INNER_MM).sum(axis=-1)
    numbers = np.arange(height_mm.size).reshape(height_mm.shape)
    a, b, c, d = numbers[:-1, :-1], numbers[:-1, 1:], numbers[1:, 1:], numbers[1:, :-1]
    # Each square is cut along the diagonal that runs outwards, as the corners' ridges do.
    rising = (blank_mm[:-1, :-1] + blank_mm[1:, 1:]).prod(axis=-1)[..., None] > 0
    corners = np.where(rising, np.dstack([a, b, c, a, c, d]), np.dstack([a, b, d, b, c, d]))
    vertices_mm = np.dstack([plan_mm, height_mm]).reshape(-1, 3)
    trimesh.Trimesh(vertices_mm, corners.reshape(-1, 3)).export(path)

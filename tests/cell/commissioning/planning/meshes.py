"""Test parts, built from stacked rectangular rings."""

import numpy as np
import trimesh

_SIGNS = np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]])


def lofted(rings):
    """A closed solid through rings of (width, length, z), from its underside to its top."""
    vertices = np.vstack([np.c_[_SIGNS * (w / 2, d / 2), np.full(4, z)] for w, d, z in rings])
    last = len(vertices) - 4
    faces = [[0, 2, 1], [0, 3, 2], [last, last + 1, last + 2], [last, last + 2, last + 3]]
    for low in range(0, last, 4):
        for corner in range(4):
            a, b = low + corner, low + (corner + 1) % 4
            faces += [[a, b, b + 4], [a, b + 4, a + 4]]
    return trimesh.Trimesh(vertices, faces)


def cover(width=280, length=200, height=90, radius=0):
    """Five sides of 1.5 mm sheet, open below, with the top's edges rounded to a radius."""
    inner = (width - 3, length - 3)
    turns = np.linspace(0, np.pi / 2, 9 if radius else 1)
    shoulder = [
        (width - inset, length - inset, height - radius + radius * np.sin(turn))
        for turn in turns
        for inset in [2 * radius * (1 - np.cos(turn))]
    ]
    return lofted([(*inner, height - 1.5 - radius), (*inner, 0), (width, length, 0), *shoulder])


def bossed(width=110, length=90):
    """A plate with a block on it, which hides some of the plate from every view."""
    return lofted([(width, length, 0), (width, length, 8), (30, 30, 8), (30, 30, 20)])


def crowned(rise, facets, width=200):
    """A block whose top is a shallow arch."""
    x = np.linspace(-width / 2, width / 2, facets + 1)
    z = 10 + rise * (1 - (2 * x / width) ** 2)
    profile = [*zip(x, z, strict=True), (x[0], 0), (x[-1], 0)]
    return trimesh.convex.convex_hull([(a, y, b) for a, b in profile for y in (-60, 60)])


def pocketed(pitch=50):
    """Three trays side by side, whose floors lie in one plane, and so do their rims."""
    tray = lofted([(48, 48, 0), (48, 48, 8), (40, 40, 8), (40, 40, 4)])
    return trimesh.util.concatenate(
        [tray.copy().apply_translation((n * pitch, 0, 0)) for n in range(3)]
    )

"""The one path from images to scores, whichever engine runs the two graphs."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np

from models.evidence import UNSEEN_LOGIT, FaceEvidence, ScoreMap
from models.runtime.encoding import Graph, encode
from models.runtime.manifest import Manifest
from models.runtime.merging import KeptViews, MergedViews
from models.sample import Sample, View
from models.windows import Window, footprint, round_up, tiles

# Just under the least bilinear weight that a point's nearest pixel can have.
SEEN_FROM = 0.2
# Small, so that each is out of many views' sight.
FACE_TILE_PX = 448

LastViews = dict[Window, int]
"""For each tile of a face, how many views had arrived when the last that shows it did."""


class Scorer:
    def __init__(
        self, manifest: Manifest, view_graph: Graph, face_graph: Graph, threads: int = 1
    ) -> None:
        self._manifest = manifest
        self._view_graph = view_graph
        self._face_graph = face_graph
        # A second tile is prepared while the first is in the graph. More would only take memory.
        self._tiles_at_once = min(threads, 2)

    def score(self, sample: Sample) -> FaceEvidence:
        face = self.begin_face(sample.grid_shape)
        for view in sample.views:
            face.add(view)
        return face.evidence()

    def begin_face(self, grid_shape: tuple[int, int]) -> "FaceScoring":
        return FaceScoring(
            self._manifest, self._view_graph, self._face_graph, grid_shape, self._tiles_at_once
        )


class FaceScoring:
    """Merges any number of views on a face's grid. Working ahead never changes the evidence."""

    def __init__(
        self,
        manifest: Manifest,
        view_graph: Graph,
        face_graph: Graph,
        grid_shape: tuple[int, int],
        tiles_at_once: int,
    ) -> None:
        self.grid_shape = grid_shape
        self.views: list[View] | None = None
        """Set it to a list to have them kept."""
        self._view_count = 0
        self.last_views: LastViews = {}
        self._manifest, self._view_graph = manifest, view_graph
        self._tiles_at_once = tiles_at_once
        self._step_px = step_px = manifest.tiling.alignment_px
        rows, columns = (round_up(length, step_px) for length in grid_shape)
        self._surroundings = dict(
            tiles((rows, columns), FACE_TILE_PX, manifest.tiling.halo_px, step_px)
        )
        self._fusion = (
            MergedViews(manifest, face_graph, Window(0, 0, rows, columns))
            if manifest.tiling.premerged
            else KeptViews(face_graph, step_px)
        )
        self._stale: set[Window] = set()
        self._finite = True
        self._maps = [
            np.zeros((1 + len(manifest.kinds), rows // stride, columns // stride), np.float32)
            for stride in (model.stride_px for model in manifest.models)
        ]
        for whole in self._maps:
            whole[0] = UNSEEN_LOGIT

    def add(self, view: View) -> None:
        encoded = encode(view, self._manifest, self._view_graph)
        self._view_count += 1
        if self.views is not None:
            self.views.append(view)
        self._fusion.add(encoded)
        self._finite &= encoded.finite
        for tile, outer in self._surroundings.items():
            if footprint(outer, encoded.view_from_grid, encoded.shape, self._step_px):
                self._stale.add(tile)
                self.last_views[tile] = self._view_count

    def work_ahead(self, earlier_part: LastViews) -> None:
        """Scores the tiles that no further view showed on an earlier part; all, without one."""
        # A lone view is merged another way, whose rounding a replay would not repeat.
        if (count := self._view_count) > 1:
            self._score([tile for tile in self._stale if earlier_part.get(tile, 0) <= count])

    def evidence(self) -> FaceEvidence:
        self._score(list(self._stale))
        score_maps = []
        for model, whole in zip(self._manifest.models, self._maps, strict=True):
            if not self._finite:
                # A runtime's maximum and ReLU may swallow a NaN, leaving scores that look sound.
                whole[:] = np.nan
            stride = model.stride_px
            kept = whole[:, *(slice(-(-length // stride)) for length in self.grid_shape)]
            score_maps.append(
                ScoreMap(
                    model.name, kept[0], kept[1:], stride, model.thresholds, model.outline_from
                )
            )
        return FaceEvidence(self._manifest.kinds, score_maps)

    def _score(self, ready: list[Window]) -> None:
        with ThreadPoolExecutor(self._tiles_at_once) as pool:
            list(pool.map(self._score_tile, ready))
        self._stale.difference_update(ready)

    def _score_tile(self, tile: Window) -> None:
        outer = self._surroundings[tile]
        (seen,), *pieces = self._fusion.score(outer)
        for model, whole, piece in zip(self._manifest.models, self._maps, pieces, strict=True):
            stride = model.stride_px
            rows = np.maximum.reduce([seen[phase::stride] for phase in range(stride)])
            cells = np.maximum.reduce([rows[:, phase::stride] for phase in range(stride)])
            piece[0][cells < SEEN_FROM] = UNSEEN_LOGIT
            whole[:, *tile.slices(stride)] = piece[:, *tile.within(outer).slices(stride)]

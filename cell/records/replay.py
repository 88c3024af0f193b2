"""Judging a stored inspection again, from its raw frames."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Protocol, Self

import numpy as np
from numpy.typing import NDArray

from cell.configuration.lights import Shot
from cell.configuration.recipe import Position, Recipe
from cell.inspection.capture import CannotInspect, Capture
from cell.inspection.judgement import Judgement, Suspicion
from cell.records.capture_files import read_capture
from cell.records.errors import StorageError
from cell.records.layout import locate
from cell.records.reader import Records
from cell.records.record import Outcome, Record
from cell.records.setups import Setup, load_setup


class UnfitRecipe(Exception):
    """A candidate needs frames that were not taken."""


class Inspector(Protocol):
    def add(self, capture: Capture) -> object: ...

    def finish(self) -> Judgement: ...

    def suspicion(self) -> Suspicion: ...


@dataclass(frozen=True)
class Replayed:
    outcome: Outcome
    masks: Mapping[str, NDArray[np.uint8]] = field(default_factory=dict)
    pictures: Mapping[str, bytes] = field(default_factory=dict)
    """A JPEG of each face."""


def judge_captures(inspector: Inspector, captures: Iterable[Capture], recipe: Recipe) -> Replayed:
    """As the daemon does: the first unusable capture names the ERROR, and the rest still count."""
    errors = []
    for capture in captures:
        try:
            inspector.add(capture)
        except CannotInspect as error:
            errors.append(error)
    try:
        if errors:
            raise errors[0]
        judgement = inspector.finish()
    except CannotInspect as error:
        return Replayed(Outcome.of(error, inspector.suspicion()))
    faces = [face.name for face in recipe.faces() if face.name in judgement.masks]
    masks = {face: judgement.masks[face] for face in faces}
    return Replayed(Outcome.of(judgement), masks, judgement.pictures)


@dataclass(frozen=True)
class StoredInspection:
    record: Record
    setup: Setup
    capture_hashes: Mapping[str, str]
    """By file name, in the order that they were taken."""
    holding: Outcome | None = None
    """Of the earlier inspection that forbids an OK."""

    @classmethod
    def load(cls, records: Records, record: Record) -> Self:
        with records.database.reading() as sql:
            (setup_id,) = sql.execute(
                "SELECT setup_id FROM starts WHERE inspection_id = ?", [record.id]
            ).fetchone()
            setup = load_setup(sql, records.data_dir, setup_id)
        return cls(
            record, setup, records.capture_hashes(record), records.outcome_of(record.held_by)
        )

    @classmethod
    def open(cls, path: Path) -> Self:
        """`path` is a record's path, wherever its data folder has since been moved."""
        if (place := locate(path)) is None:
            raise StorageError(f"{path} is not in its data folder", "Copy the whole data folder")
        data_dir, inspection_id = place
        with Records.open(data_dir) as records:
            record = records.get(inspection_id)
            if record is None or record.path != path.resolve():
                remedy = "Name a path that `cell results --json` lists"
                raise StorageError(f"{path} has no stored verdict", remedy)
            return cls.load(records, record)

    def with_recipe(self, candidate: Recipe) -> Self:
        """The same frames, to be judged by another recipe with the same views or fewer."""
        stored = self.setup.recipe
        if missing := sorted(_exposures(candidate) - _exposures(stored), key=repr):
            where, shot, _ = missing[0]
            raise UnfitRecipe(
                f"{where} was not taken as the candidate asks, under light {shot.name}. "
                "New poses, lights and exposures need new frames"
            )
        recipe = candidate.model_copy(update={"models": stored.models})
        return replace(self, setup=replace(self.setup, recipe=recipe))

    def captures(self) -> Iterator[Capture]:
        """One at a time, each verified against its hashes. Archived ones are read there."""
        if (removed_at := self.record.frames_removed_at) and not self.record.archived_to:
            raise StorageError(
                f"The frames of inspection {self.record.id} were removed on {removed_at:%Y-%m-%d}",
                "Its verdict and pictures remain, but it cannot be judged again",
            )
        for file, sha256 in self.capture_hashes.items():
            yield read_capture(self.record.frames_folder / file, sha256)

    def replay(self, make_inspector: Callable[[Setup], Inspector]) -> Replayed:
        """Raises StorageError rather than judge frames other than those that were stored."""
        if self.record.outcome.interrupted:
            # No model can undo a stop, but damage to what was stored is still worth knowing.
            for _ in self.captures():
                pass
            return Replayed(self.record.outcome)
        try:
            inspector = make_inspector(self.setup)
        except CannotInspect as error:
            return Replayed(Outcome.of(error))
        recipe = self.setup.recipe
        views = {s.name: {None, *(v.name for v in s.views)} for s in recipe.sides}
        wanted = (each for each in self.captures() if each.view in views.get(each.side, ()))
        judged = judge_captures(inspector, wanted, recipe)
        outcome = judged.outcome.after_retest_rule(self.record.held_by, self.holding)
        return replace(judged, outcome=outcome)


def _exposures(recipe: Recipe) -> set[tuple[str, Shot, tuple[object, ...]]]:
    """Every frame that a recipe takes: of what, under which light, and from where."""
    exposures: set[tuple[str, Shot, tuple[object, ...]]] = set()
    for side in recipe.sides:
        positions: list[tuple[str, list[Shot], Position]] = [
            (f"View {view.name}", recipe.shots(view), view) for view in side.views
        ]
        if side.has_geometry:
            positions.append(("The placement", recipe.placement.light.shots(), recipe.load_pose))
        exposures |= {
            (
                f"{name} of side {side.name}",
                shot,
                tuple(getattr(position, key) for key in Position.model_fields),
            )
            for name, shots, position in positions
            for shot in shots
        }
    return exposures

"""Labelled multi-view samples of simulated parts, in the form that `cell train` reads."""

import csv
import multiprocessing
from collections.abc import Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

import cv2

from cell.configuration.calibration import Calibration
from cell.configuration.recipe import Recipe
from cell.evaluation.measurements import write_measurements
from cell.inspection.capture import CannotInspect
from cell.inspection.coverage import Coverage
from cell.inspection.grid import DEFAULT_MM_PER_PX, grid_in
from cell.inspection.judgement import RELIEF_KINDS
from cell.inspection.pixels import Mask
from cell.inspection.preprocessing import Preprocessor
from cell.simulation.captures import captures_of
from cell.simulation.meshes import defects_on, true_masks
from drivers.sim.parts import FLAW_SPACING_MM, Part, PartType, make_part
from drivers.sim.solids.parts import MeshFile, make_mesh_part
from drivers.sim.studio import Studio
from models.data.stored import write_sample
from models.runtime.bundle import Bundle
from models.runtime.reference import read_reference
from models.sample import Sample

_INDEX = "index.csv"
_COLUMNS = ["image", "mask", "label", "part", "split"]
_FAILURES_TO_GIVE_UP = 3
_DONORS_PER_PART = 1000


@dataclass(frozen=True)
class DataSetWriter:
    folder: Path
    part_type: PartType
    recipe: Recipe
    calibration: Calibration
    split: str
    extra_flaws: int
    """Added to each defective part, so that few parts teach many flaws."""
    mesh: MeshFile | None = None
    learned: Bundle | None = None
    """Its reference is taken out of the views."""
    relief_as_dent: bool = False
    """It is the gauge that tells one relief from another."""

    def write(self, seeds: range, jobs: int) -> Iterator[str | None]:
        """Renders a part for each seed, and yields why it was left out, if it was.

        The index gains all that are done. If the cell cannot inspect the first few, that is raised.
        """
        rows = self._read_index()
        splits = {row["part"]: row["split"] for row in rows.values()}
        for seed in seeds:
            if (split := splits.get(self._name(seed), self.split)) != self.split:
                raise ValueError(
                    f"{self.folder} has part {seed} in its {split} split. Choose another --seed."
                )
        self.folder.mkdir(parents=True, exist_ok=True)
        spawn = multiprocessing.get_context("spawn")
        with ProcessPoolExecutor(jobs, spawn, initializer=cv2.setNumThreads, initargs=(1,)) as pool:
            try:
                left_out = 0
                for done, outcome in enumerate(pool.map(self._attempt, seeds), 1):
                    if isinstance(outcome, CannotInspect):
                        left_out += 1
                        if left_out == done == min(len(seeds), _FAILURES_TO_GIVE_UP):
                            raise outcome
                        yield f"part {seeds[done - 1]}: {outcome.problem}"
                    else:
                        rows |= {row["image"]: row for row in outcome}
                        yield None
            finally:
                pool.shutdown(cancel_futures=True)
                self._write_index(rows.values())

    def _read_index(self) -> dict[str, dict[str, str]]:
        index = self.folder / _INDEX
        if not index.exists():
            return {}
        with index.open(newline="", encoding="utf-8-sig") as file:
            reader = csv.DictReader(file)
            rows = list(reader)
            if reader.fieldnames != _COLUMNS or any(list(row) != _COLUMNS for row in rows):
                raise ValueError(f"{index} was not written by cell simulate. Name a new folder.")
        return {row["image"]: row for row in rows}

    def _write_index(self, rows: Iterable[dict[str, str]]) -> None:
        partial = self.folder / f".{_INDEX}"
        with partial.open("w", newline="", encoding="utf-8") as file:
            writer = csv.DictWriter(file, _COLUMNS)
            writer.writeheader()
            writer.writerows(rows)
        partial.replace(self.folder / _INDEX)

    def _name(self, seed: int) -> str:
        return f"{self.part_type}-{seed}"

    def _label(self, kind: str) -> str:
        return "dent" if self.relief_as_dent and kind in RELIEF_KINDS else kind

    def _make_part(self, seed: int) -> Part:
        if self.mesh:
            return make_mesh_part(self.mesh, self.part_type, seed, extra_flaws=self.extra_flaws)
        part = make_part(self.part_type, seed)
        return _with_more_flaws(part, self.extra_flaws) if part.truth else part

    def _attempt(self, seed: int) -> list[dict[str, str]] | CannotInspect:
        try:
            return self._write_part(seed)
        except CannotInspect as error:
            return error

    def _write_part(self, seed: int) -> list[dict[str, str]]:
        part = self._make_part(seed)
        reference = read_reference(self.learned) if self.learned else None
        preprocessor = Preprocessor(self.recipe, self.calibration, DEFAULT_MM_PER_PX, reference)
        registered = [
            (face, seen.for_keeping())
            for capture in captures_of(Studio(seed), part, self.recipe)
            for face, seen in preprocessor.add(capture)
        ]
        lights = {light.name: light.signature() for light in self.recipe.lights}
        name = self._name(seed)
        rows = []
        faces = [(n, face) for n, side in enumerate(self.recipe.sides) for face in side.faces]
        for number, face in faces:
            grid = grid_in(self.recipe, face, DEFAULT_MM_PER_PX)
            seen = [each for shown, each in registered if shown == face]
            if not seen:
                continue
            masks: dict[str, Mask] = {}
            for kind, mask in true_masks(part, number, grid).items():
                masks[self._label(kind)] = masks.get(self._label(kind), False) | mask
            sample = f"samples/{name}-{face.name}"
            write_sample(
                self.folder / sample,
                Sample([each.view for each in seen], grid.shape, grid.mm_per_px),
                masks,
                lights,
                simulated=True,
            )
            if self.split == "test":
                write_measurements(self.folder / sample, seen)
            shown = Coverage(grid)
            for each in seen:
                shown.add(each)
            kinds = defects_on(part, number, grid, shown.seen)
            label = self._label(kinds[0]) if kinds else "good"
            rows.append(
                {"image": sample, "mask": "", "label": label, "part": name, "split": self.split}
            )
        return rows


def _with_more_flaws(part: Part, count: int) -> Part:
    """Borrows flaws, on both sides of their limits, from parts that no other seed uses."""
    flaws = list(part.flaws)
    wanted = len(flaws) + count
    for number in range(_DONORS_PER_PART):
        if len(flaws) >= wanted:
            break
        donor_seed = -1 - number - _DONORS_PER_PART * part.seed
        for flaw in make_part(part.part_type, donor_seed, defective=number % 2 == 0).flaws:
            neighbours = [other.footprint() for other in flaws if other.side == flaw.side]
            if all(flaw.footprint().distance(other) > FLAW_SPACING_MM for other in neighbours):
                flaws.append(flaw)
    return replace(part, flaws=tuple(flaws[:wanted]))

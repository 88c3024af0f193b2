"""Labelled data, stored inspections included. A cell's own verdict is no label."""

import shlex
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from cell.configuration.faces import Face, Limits
from cell.inspection.capture import CannotInspect
from cell.inspection.grid import DEFAULT_MM_PER_PX, grid_shape
from cell.inspection.judgement import RELIEF_KINDS, Finding, Verdict
from cell.inspection.paint_figures import PAINT
from cell.inspection.pixels import Mask
from cell.inspection.preprocessing import Preprocessor
from cell.records.database import FILE_NAME
from cell.records.errors import RESTORE, StorageError
from cell.records.labels import UNKNOWN_KIND, read_labels
from cell.records.layout import INSPECTIONS, is_inspection, is_labelled
from cell.records.listed_parts import listed_as_good
from cell.records.reader import Records, Search
from cell.records.record import Decision, Record
from cell.records.replay import StoredInspection
from cell.records.verification import label_problems
from models.data.entries import DataEntry, DataSet, listing
from models.data.images import DataError, refuse_all, size_text
from models.data.layouts import read_layout
from models.data.names import plain
from models.data.stored import LabelledSample
from models.sample import Sample

UNNAMED_KIND = "defect"
_UNLABELLED = "having no review and no labels"


@dataclass(frozen=True)
class StoredFace:
    stored: StoredInspection
    face: Face

    def load(self) -> LabelledSample:
        """Seen with the recipe and calibration that it was inspected with."""
        recipe, path = self.stored.setup.recipe, self.stored.record.path
        side = next(side for side in recipe.sides if self.face in side.faces)
        wanted = {None, *(view.name for view in side.views if self.face.name in view.faces)}
        preprocessor = Preprocessor(recipe, self.stored.setup.calibration, DEFAULT_MM_PER_PX)
        try:
            registered = [
                preprocessor.add(capture)
                for capture in self.stored.captures()
                if capture.side == side.name and capture.view in wanted
            ]
        except (CannotInspect, StorageError) as error:
            raise DataError(f"{path}: {error}") from error
        views = [seen.view for shown in registered for face, seen in shown if face == self.face]
        sample = Sample(views, views[0].valid.shape, None)
        if self.face.outline:
            sample = Sample(views, grid_shape(self.face, DEFAULT_MM_PER_PX), DEFAULT_MM_PER_PX)
        return LabelledSample(
            sample, self.masks(sample), _lights(self.stored), self.stored.record.simulated
        )

    def masks(self, sample: Sample) -> dict[str, Mask]:
        """On the sample's grid, whose pitch may differ from the one that they were drawn at."""
        labels = read_labels(self.stored.record.path, self.face.name)
        if labels is None:
            return {}
        drawn_shape, scale = sample.grid_shape, 1.0
        if sample.mm_per_px and labels.mm_per_px:
            drawn_shape = grid_shape(self.face, labels.mm_per_px)
            scale = labels.mm_per_px / sample.mm_per_px
        masks: dict[str, Mask] = {}
        for kind, mask in labels.masks.items():
            if mask.shape != drawn_shape:
                raise DataError(
                    f"{self.stored.record.path}: its {kind} mask is {size_text(mask.shape)},"
                    f" but face {self.face.name} is {size_text(drawn_shape)}"
                )
            # Two spellings of one kind are one mask.
            rescaled = _rescaled(mask, scale, sample.grid_shape)
            masks[plain(kind)] = rescaled | masks.get(plain(kind), False)
        return masks


@dataclass(frozen=True)
class LabelledInspection:
    stored: StoredInspection
    faces: Mapping[str, str | None]
    """The defect, or None, of each face of which that is known."""
    located: frozenset[str]
    """The faces whose every flaw is marked, if they have any."""
    defect: str | None
    decided: bool
    """False if only some faces are labelled, all of them good."""
    kind_labelled: bool
    """False if the defect's kind is the one that the cell gave it."""


def data_folder_of(path: Path) -> Path | None:
    """The data folder that this is, or whose inspections it is among."""
    path = path.resolve()
    candidates = [path, *(up.parent for up in (path, *path.parents) if up.name == INSPECTIONS)]
    return next((folder for folder in candidates if (folder / FILE_NAME).is_file()), None)


def labelled_inspections(
    data_dir: Path, within: Path, good_only: bool = False, recipe: str | None = None
) -> tuple[list[LabelledInspection], list[str]]:
    """And what was left out.

    For `good_only` training, which marks no flaw, it is label enough to be collected as good.
    """
    found, problems, contradicted = [], [], []
    left_out = defaultdict(list)
    within = within.resolve()
    with Records.open(data_dir) as records:
        good = listed_as_good(records) if good_only else set()
        for record in records.search(Search(recipe=recipe)):
            if not record.path.is_relative_to(within):
                continue
            unlabelled = not record.review and not is_labelled(record.path)
            if alterations := _alterations(records, record):
                problems.append(alterations)
            elif unlabelled and record.part_id.casefold() not in good:
                left_out[_UNLABELLED].append(record.id)
            elif record.frames_removed_at or record.outcome.error_code:
                left_out["frames that are removed, incomplete or unusable"].append(record.id)
            else:
                try:
                    stored = StoredInspection.load(records, record)
                    if inspection := _good(stored) if unlabelled else _labelled(stored):
                        found.append(inspection)
                    else:
                        contradicted.append(record.id)
                except StorageError as error:
                    problems.append(str(error))
    refuse_all(problems, len(problems) + len(found))
    warnings = []
    for why, ids in left_out.items():
        warnings += listing(f"Inspections left out for {why}", ids)
    warnings += _naming_all(
        "Inspections left out for labels that contradict the review", contradicted
    )
    if not found:
        if _UNLABELLED in left_out:
            command = f"cell annotate import {shlex.quote(str(data_dir))}"
            warnings.append(
                f"If they have no flaw, run `{command} --rest-good`. Otherwise draw their flaws"
                " with `cell annotate`, or review them at the station"
            )
        raise DataError("\n  ".join([f"{within} holds no usable labelled inspection.", *warnings]))
    return found, warnings


def _alterations(records: Records, record: Record) -> str | None:
    """Of what would be learned from it."""
    if record.frames_removed_at or record.outcome.error_code:
        return None
    if record.altered:
        return f"{record.path}: {'; '.join(records.alterations(record.part_id))}. {RESTORE}"
    if problems := label_problems(records, record):
        return f"{'; '.join(problems)}. Label inspection {record.id} again"
    return None


def training_data(inspections: Sequence[LabelledInspection], warnings: Sequence[str]) -> DataSet:
    """One entry for each face. A bundle has one set of lights: the latest inspection's."""
    entries, other_lights, unmarked, overruled = [], [], [], []
    for inspection in inspections:
        stored, record = inspection.stored, inspection.stored.record
        if _optics(stored) != _optics(inspections[-1].stored):
            other_lights.append(record.id)
            continue
        for face in stored.setup.recipe.faces():
            defect = inspection.faces.get(face.name)
            if defect or face.name in inspection.located:
                source = StoredFace(stored, face)
                entries.append(
                    DataEntry(record.path, None, defect, record.part_id, "train", (), source)
                )
                if not defect and _is_sound_against_the_cell(record, face):
                    overruled.append(f"{record.id} {face.name}")
            else:
                unmarked.append(f"{record.id} {face.name}")
    return DataSet(
        entries,
        [
            *warnings,
            *listing("Inspections left out for other lights than the latest's", other_lights),
            *listing("Faces left out, which may have flaws that nobody marked", unmarked),
            *_naming_all(
                "Faces taken as sound, though the cell rejected them and nobody accepted them",
                overruled,
            ),
        ],
    )


def _naming_all(what: str, names: Sequence[object]) -> list[str]:
    """For what a person must put right one by one, where a few examples would not do."""
    return [f"{what} ({len(names)}): {', '.join(map(str, names))}"] if names else []


def _flaws_of(record: Record) -> list[Finding]:
    return [each for each in record.outcome.defects if each.model != PAINT]


def _is_sound_against_the_cell(record: Record, face: Face) -> bool:
    if record.review and record.review.decision is Decision.ACCEPT:
        return False
    if not any(f.face == face.name and f.verdict is Verdict.NOK for f in _flaws_of(record)):
        return False
    labels = read_labels(record.path, face.name)
    return labels is not None and not labels.masks


def _good(stored: StoredInspection) -> LabelledInspection:
    names = [face.name for face in stored.setup.recipe.faces()]
    return LabelledInspection(stored, dict.fromkeys(names), frozenset(names), None, True, True)


def _labelled(stored: StoredInspection) -> LabelledInspection | None:
    record, all_faces = stored.record, stored.setup.recipe.faces()
    faces, located = {}, set()
    for face in all_faces:
        if labels := read_labels(record.path, face.name):
            faces[face.name] = labels.defect and plain(labels.defect)
            if labels.masks or not labels.defect:
                located.add(face.name)
    defect = next(filter(None, faces.values()), None)
    unlabelled = [face for face in all_faces if face.name not in faces]
    decision = record.review and record.review.decision
    kind_labelled = True
    if decision is Decision.ACCEPT:
        if defect:
            return None
        faces |= {face.name: None for face in unlabelled}
        located |= {face.name for face in unlabelled if not _may_tolerate_a_flaw(record, face)}
    elif decision is Decision.REJECT and not defect:
        # The networks' pictures are levelled, and do not show paint that is evenly off.
        if not unlabelled or {each.model for each in record.outcome.defects} == {PAINT}:
            return None
        findings = [each for each in _flaws_of(record) if each.face not in faces]
        named = findings and findings[0].kind != UNKNOWN_KIND
        defect, kind_labelled = findings[0].kind if named else UNNAMED_KIND, False
        if len(unlabelled) == 1 or len({each.face for each in findings}) == 1:
            faces[findings[0].face if findings else unlabelled[0].name] = defect
    decided = bool(defect) or len(faces) == len(all_faces)
    return LabelledInspection(stored, faces, frozenset(located), defect, decided, kind_labelled)


def _may_tolerate_a_flaw(record: Record, face: Face) -> bool:
    """Accepting a part says that a finding is harmless, not that there is nothing there."""
    outcome = record.outcome
    findings = [each for each in (*outcome.defects, *outcome.tolerated) if each.face == face.name]
    measured = any(each.kind in RELIEF_KINDS and each.height_um is not None for each in findings)
    limits = [face.limits, *(zone.limits for zone in face.zones if zone.limits)]
    return measured or (bool(findings) and set(limits) != {Limits()})


def _lights(stored: StoredInspection) -> dict[str, str]:
    return {light.name: light.signature() for light in stored.setup.recipe.lights}


def _optics(stored: StoredInspection) -> tuple[dict[str, str], bool]:
    return _lights(stored), stored.setup.recipe.sides[0].has_geometry


def _rescaled(mask: Mask, scale: float, shape: tuple[int, int]) -> Mask:
    """Both grids start at the face's top left corner."""
    if scale == 1:
        return mask
    shift = (scale - 1) / 2
    grid_from_mask = np.array([[scale, 0, shift], [0, scale, shift]])
    return np.asarray(cv2.warpAffine(mask.astype(np.float32), grid_from_mask, shape[::-1]) >= 0.5)


def reviewed_data(data_dir: Path, recipe: str) -> DataSet:
    """One recipe's labelled inspections. Raises DataError or StorageError."""
    return training_data(*labelled_inspections(data_dir, data_dir, recipe=recipe))


def read_data(data: Path, good_only: bool = False) -> DataSet:
    """Raises DataError."""
    try:
        if data_dir := data_folder_of(data):
            return training_data(*labelled_inspections(data_dir, data, good_only))
    except StorageError as error:
        raise DataError(str(error)) from error
    if is_inspection(data):
        raise DataError(f"{data} is not in its data folder. Copy the whole data folder")
    return read_layout(data)

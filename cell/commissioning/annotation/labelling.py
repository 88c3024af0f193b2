"""Turns what people drew on a few views into the labels that training reads."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from cell.commissioning.annotation.pictures import picture_name, ringed_views, write_png
from cell.commissioning.annotation.sources import find_sources
from cell.commissioning.annotation.transfer import (
    Masks,
    RegisteredPart,
    Transferred,
    ViewMask,
    merge,
)
from cell.commissioning.collection.folder import usable_parts
from cell.configuration.faces import Face
from cell.evaluation.inspections import StoredFace
from cell.inspection.grid import DEFAULT_MM_PER_PX, grid_of, grid_shape
from cell.inspection.pixels import Bytes
from cell.qualification.known_parts import KnownPart, read_known_parts
from cell.records.labels import FaceLabels, holding_labels, read_labels, write_labels
from cell.records.layout import is_labelled
from cell.records.reader import Records
from cell.records.replay import StoredInspection
from cell.records.verification import label_problems
from cell.reports.criteria import Criterion, StepReport
from cell.reports.pictures import image_tile, save_picture
from models.data.images import DataError, refuse_all
from models.sample import Sample

_LEAST_ON_FACES = 0.5
_MOST_TILES = 16


@dataclass(frozen=True)
class ImportOptions:
    author: str
    out: Path
    kind: str | None = None
    """Of the masks that are named singly."""
    mesh: Path | None = None
    replace: bool = False
    rest_good: bool = False


class LabelImport:
    """Labels many stored parts. One that cannot be labelled stays as it was, and is reported."""

    def __init__(
        self,
        records: Records,
        labels: Sequence[Path],
        parts_file: Path | None,
        options: ImportOptions,
    ) -> None:
        """Raises DataError if a label or a listed part is not of this folder."""
        sources = find_sources(labels, options.kind)
        if labels and not sources:
            raise DataError(
                "nothing is drawn in LABELS. Masks in a folder must lie in masks/<kind>/"
            )
        known = read_known_parts(parts_file) if parts_file else []
        options.out.mkdir(parents=True, exist_ok=True)
        self._records, self._sources, self._options = records, sources, options
        self._known = {part.part_id.casefold(): part for part in known}
        usable = list(usable_parts(records))
        folders, ids = {r.path.name for r in usable}, {r.part_id.casefold() for r in usable}
        strangers = [str(found[0].file) for name, found in sources.items() if name not in folders]
        strangers += [
            f"Part {part.part_id}" for part in known if part.part_id.casefold() not in ids
        ]
        refuse_all(
            [f"{each}: no usable frames of it are in {records.data_dir}" for each in strangers],
            len(sources) + len(known),
        )
        self._chosen = [
            record
            for record in usable
            if record.path.name in sources
            or record.part_id.casefold() in self._known
            or (options.rest_good and not is_labelled(record.path))
        ]
        self.good = self.defective = self.view_masks = 0
        self._problems: list[str] = []
        self._tiles: list[Bytes] = []

    def run(self) -> Iterator[str]:
        """Gives a line for each part."""
        for number, record in enumerate(self._chosen, 1):
            try:
                outcome = self._label(StoredInspection.load(self._records, record))
            except DataError as error:
                self._problems.append(f"{record.part_id}: {error}")
                outcome = f"NOT labelled: {error}"
            yield f"[{number}/{len(self._chosen)}] {record.part_id}: {outcome}"

    def report(self) -> StepReport:
        criteria = [
            Criterion("Parts labelled", self.good + self.defective, "", "Draw on some", least=1),
            Criterion("Parts refused", len(self._problems), "", "; ".join(self._problems), most=0),
        ]
        return StepReport({}, criteria, self._tiles)

    def _label(self, stored: StoredInspection) -> str:
        record, options = stored.record, self._options
        transferred, drawings = Transferred({}, {}, ()), list[ViewMask]()
        if sources := self._sources.get(record.path.name):
            registered = RegisteredPart.of(stored, options.mesh)
            shapes = {
                name: (len(rgb), rgb.shape[1]) for name, rgb in registered.photographs.items()
            }
            drawings = [drawing for source in sources for drawing in source.drawings(shapes)]
            if not drawings:
                raise DataError(f"{sources[0].file} marks nothing")
            transferred = registered.transfer(drawings)
            for drawing, share in zip(drawings, transferred.on_faces, strict=True):
                if share < _LEAST_ON_FACES:
                    raise DataError(
                        f"only {share:.0%} of the {drawing.kind} on view {drawing.view} lies on"
                        " the recipe's faces. Draw it on the part"
                    )
        known = self._known.get(record.part_id.casefold())
        with holding_labels(record.path):
            for problem in () if options.replace else label_problems(self._records, record):
                raise DataError(f"{problem}. Use --replace")
            labels = labels_of(
                stored, transferred.faces, known, options.author, not options.replace
            )
            for face, each in labels.items():
                write_labels(record.path, face, each)
        defects = sorted({each.defect for each in labels.values() if each.defect})
        self.defective += bool(defects)
        self.good += not defects
        if not drawings:
            return ", ".join(defects) or "good"
        drawn_on = {drawing.view for drawing in drawings}
        self._show(stored, registered, transferred, drawn_on)
        shown = sum(map(bool, transferred.views.values()))
        return f"{', '.join(defects) or 'good'}; drawn on {len(drawn_on)}, seen in {shown} views"

    def _show(
        self,
        stored: StoredInspection,
        registered: RegisteredPart,
        transferred: Transferred,
        drawn_on: set[str],
    ) -> None:
        record = stored.record
        out, light = self._options.out, stored.setup.recipe.plainest_light().name
        for stale in out.glob(f"carried/*/{record.path.name}.*.png"):
            stale.unlink()
        for view, masks in transferred.views.items():
            for kind, mask in masks.items():
                folder = out / "carried" / kind.replace("/", "_")
                write_png(folder / picture_name(record, view, light), mask * np.uint8(255))
                self.view_masks += 1
        tiles = ringed_views(registered.photographs, transferred.views, drawn_on)
        save_picture(out / f"{record.path.name}.png", record.part_id, StepReport({}, [], tiles))
        # The summary shows a view that nobody drew on, where a wrong geometry would be plain.
        views = list(registered.photographs)
        best = max(views, key=lambda view: (bool(transferred.views[view]), view not in drawn_on))
        if len(self._tiles) < _MOST_TILES:
            self._tiles.append(image_tile(record.part_id, tiles[views.index(best)]))


def labels_of(
    stored: StoredInspection,
    drawn: Mapping[str, Masks],
    known: KnownPart | None,
    author: str,
    keep_earlier: bool,
) -> dict[str, FaceLabels]:
    """For every face. One with nothing drawn is good, as are all of a part that is known to be."""
    labels = {}
    for face in stored.setup.recipe.faces():
        earlier = read_labels(stored.record.path, face.name) if keep_earlier else None
        masks = _earlier_masks(stored, face) if earlier else {}
        for kind, mask in drawn.get(face.name, {}).items():
            merge(masks, kind, mask)
        kinds = _inspected_kinds(face, masks)
        if known and known.defect is None:
            if earlier and earlier.defect:
                raise DataError(f"listed as good, but labelled {earlier.defect}. Use --replace")
            defect = None
        elif earlier and not known and not drawn.get(face.name):
            defect = earlier.defect
        else:
            preferred = known.defect if known else earlier.defect if earlier else None
            defect = preferred if preferred in kinds else next(iter(kinds), None)
            defect = defect or (earlier.defect if earlier and not masks else None)
        pitch = DEFAULT_MM_PER_PX if face.outline else None
        labels[face.name] = FaceLabels(defect, masks, pitch, author)
    if known and known.defect and known.defect not in (each.defect for each in labels.values()):
        raise DataError(f"listed as {known.defect}, but none is drawn where a face is inspected")
    return labels


def _earlier_masks(stored: StoredInspection, face: Face) -> Masks:
    if face.outline is None:
        labels = read_labels(stored.record.path, face.name)
        return dict(labels.masks) if labels else {}
    blank = Sample([], grid_shape(face, DEFAULT_MM_PER_PX), DEFAULT_MM_PER_PX)
    return StoredFace(stored, face).masks(blank)


def _inspected_kinds(face: Face, masks: Masks) -> list[str]:
    """Largest first. A flaw on the rim, or in an excluded zone, rejects nothing."""
    inspected = grid_of(face, DEFAULT_MM_PER_PX).inspected if face.outline else True
    areas = {kind: int((mask & inspected).sum()) for kind, mask in masks.items()}
    return sorted((kind for kind in areas if areas[kind]), key=areas.__getitem__, reverse=True)

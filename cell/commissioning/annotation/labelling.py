"""Turns carried drawings into the labels that training reads."""

from collections.abc import Mapping

from cell.commissioning.annotation.transfer import Masks, merge
from cell.configuration.faces import Face
from cell.evaluation.inspections import StoredFace
from cell.inspection.grid import DEFAULT_MM_PER_PX, grid_of, grid_shape
from cell.qualification.known_parts import KnownPart
from cell.records.labels import FaceLabels, read_labels
from cell.records.replay import StoredInspection
from models.data.images import DataError
from models.sample import Sample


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

"""The pictures on which people draw, and the one that shows where their drawings went."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import Path, PurePath

import cv2
import numpy as np

from cell.commissioning.annotation.transfer import Masks
from cell.commissioning.collection.folder import usable_parts
from cell.configuration.calibration import lens_of
from cell.inspection.capture import CannotInspect
from cell.inspection.grid import DEFAULT_MM_PER_PX
from cell.inspection.pixels import Bytes, dilate
from cell.inspection.preprocessing import Preprocessor
from cell.records.layout import is_labelled
from cell.records.reader import Records
from cell.records.record import Record
from cell.records.replay import StoredInspection
from cell.reports.pictures import image_tile
from models.data.images import DataError, encode_png

MASKS = "masks"
# Label tools put numbers before a name, and a second suffix after it.
_NAME = re.compile(r"(\d{8,18}-[0-9a-f]{8})\.([A-Za-z0-9_-]+)\.[A-Za-z0-9_-]+\.[^/]+$")
_COLOURS = ((255, 40, 40), (0, 220, 255), (255, 220, 0), (255, 0, 255), (60, 255, 60))
_GAP_PX, _RING_PX = 5, 8


def picture_name(record: Record, view: str, light: str) -> str:
    """Named for its part, view and light, so that its label finds its way back."""
    return f"{record.path.name}.{view}.{light}.png"


def part_and_view(name: str) -> tuple[str, str] | None:
    """The name of the inspection's folder, and the view."""
    found = _NAME.search(PurePath(name).name)
    return (found[1], found[2]) if found else None


def export_pictures(
    records: Records, part_ids: Collection[str], out: Path, progress: Callable[[str], None]
) -> int:
    """Of these parts or, if none is named, of all without labels. Returns how many parts."""
    wanted = {part_id.casefold() for part_id in part_ids}
    chosen = [
        record
        for record in usable_parts(records)
        if (record.part_id.casefold() in wanted if wanted else not is_labelled(record.path))
    ]
    if missing := wanted - {record.part_id.casefold() for record in chosen}:
        raise DataError(f"{records.data_dir} has no usable frames of {', '.join(sorted(missing))}")
    for number, record in enumerate(chosen, 1):
        for view, light, image in view_pictures(StoredInspection.load(records, record)):
            write_png(out / picture_name(record, view, light), image)
        progress(f"[{number}/{len(chosen)}] {record.part_id}: {record.path.name}.*.png")
    return len(chosen)


def view_pictures(stored: StoredInspection) -> Iterator[tuple[str, str, Bytes]]:
    """Each view under each light as the models see it, but in the raw frame's pixels."""
    calibration = stored.setup.calibration
    preprocessor = Preprocessor(stored.setup.recipe, calibration, DEFAULT_MM_PER_PX)
    for capture in stored.captures():
        try:
            processed = preprocessor.add(capture)
        except CannotInspect as error:
            raise DataError(f"{stored.record.path}: {error}") from error
        if not processed:
            continue
        _, seen = processed[0]
        for light, image in (seen.frame or seen.view).images.items():
            if calibration and (frame := seen.frame):
                lens = lens_of(calibration.camera)
                ideal = lens.pixel_rays @ lens.matrix[:2].T
                ideal -= (frame.crop.window[1].start, frame.crop.window[0].start)
                x, y = np.ascontiguousarray(ideal.transpose(2, 0, 1), np.float32)
                image = np.asarray(
                    cv2.remap(image * frame.valid[..., None], x, y, cv2.INTER_LINEAR), np.uint8
                )
            yield str(capture.view), light, image


def ringed_views(
    photographs: Mapping[str, Bytes], masks: Mapping[str, Masks], drawn_on: Collection[str]
) -> list[Bytes]:
    """A ring around each flaw leaves the flaw itself to be seen."""
    kinds = sorted({kind for found in masks.values() for kind in found})
    tiles = []
    for view, photograph in photographs.items():
        gain = 200 / max(float(np.percentile(photograph[::8, ::8], 95)), 20)
        image = np.asarray(cv2.convertScaleAbs(photograph, alpha=gain), np.uint8)
        for kind, mask in masks[view].items():
            image[dilate(mask, _RING_PX + 2) & ~dilate(mask, _GAP_PX)] = 0  # Shows on any paint.
            ring = dilate(mask, _RING_PX) & ~dilate(mask, _GAP_PX)
            image[ring] = _COLOURS[kinds.index(kind) % len(_COLOURS)]
        caption = f"{view}{' (drawn on)' * (view in drawn_on)}: {', '.join(masks[view]) or '-'}"
        tiles.append(image_tile(caption, image))
    return tiles


def write_png(path: Path, pixels: Bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(encode_png(pixels))

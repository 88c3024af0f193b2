"""The pictures on which people draw, and the one that shows where their drawings went."""

from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

import cv2
import numpy as np

from cell.commissioning.annotation.transfer import Masks
from cell.inspection.capture import CannotInspect
from cell.inspection.grid import DEFAULT_MM_PER_PX
from cell.inspection.pixels import Bytes, dilate, lens_of
from cell.inspection.preprocessing import Preprocessor
from cell.records.replay import StoredInspection
from cell.reports.contact_sheet import image_tile
from models.data.images import DataError

_COLOURS = ((255, 40, 40), (0, 220, 255), (255, 220, 0), (255, 0, 255), (60, 255, 60))
_GAP_PX, _RING_PX = 5, 8


def view_pictures(stored: StoredInspection) -> Iterator[tuple[str, str, Bytes]]:
    """Each view under each light as the models see it, but in the raw frame's pixels."""
    calibration = stored.setup.calibration
    eyes = Preprocessor(stored.setup.recipe, calibration, DEFAULT_MM_PER_PX)
    for capture in stored.captures():
        try:
            sight = eyes.see(capture)
        except CannotInspect as error:
            raise DataError(f"{stored.record.path}: {error}") from error
        if sight is None:
            continue
        face, seen = sight
        for light, image in seen.view.images.items():
            if calibration and face.outline:
                lens = lens_of(calibration.camera)
                ideal = lens.pixel_rays @ lens.matrix[:2].T
                ideal -= (seen.window[1].start, seen.window[0].start)
                x, y = np.ascontiguousarray(ideal.transpose(2, 0, 1), np.float32)
                image = np.asarray(cv2.remap(image, x, y, cv2.INTER_LINEAR), np.uint8)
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
    path.write_bytes(
        cv2.imencode(".png", pixels[..., ::-1] if pixels.ndim == 3 else pixels)[1].data
    )

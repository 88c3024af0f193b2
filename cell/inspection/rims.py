"""The outermost pixels of a view of a solid, where they have slipped off the part or the LCD."""

import cv2
import numpy as np

from cell.inspection.exposure import FaceRoi
from cell.inspection.pixels import Floats, Mask, dilate, dilate_outside, local_mean

_RIM_PX, _LOST_AT_THE_RIM = 3, 0.2
_RIM_RUN_PX, _BENT_SHARE = 6, 0.12
_THROWN_MM = 22
"""On the LCD: how far a good part's bow, bead of paint and orange peel may move a reflection."""


def spoilt_rim(crop: FaceRoi, gloss_lost: Floats, bent: Mask) -> Mask:
    """Other views must show these places instead, so a flaw among them is not lost."""
    dull = crop.on_face & ~(gloss_lost < _LOST_AT_THE_RIM)
    spoilt = _off_the_lcd(crop, dull)
    if crop.surface.is_plane:
        return spoilt
    rim, lcd_rim = (
        dilate_outside(beyond, _RIM_PX)
        for beyond in (~crop.on_face, crop.surface.mask & ~crop.on_face)
    )
    # Orange peel bends them here and there, and a notch would look like a flaw.
    lcd_rim &= crop.on_face
    slipped = local_mean(bent.astype(np.float32), lcd_rim, _RIM_RUN_PX) > _BENT_SHARE
    return spoilt | (rim & dilate(rim & dull, 2)) | (lcd_rim & slipped)


def _off_the_lcd(crop: FaceRoi, dull: Mask) -> Mask:
    """Dull pixels that mirror the LCD's border, and join on to where its image ends."""
    border = np.zeros_like(dull)
    for share, size_mm in zip(crop.surface.screen, crop.surface.viewpoint.lcd_size_mm, strict=True):
        border |= np.abs(share - 0.5) > 0.5 - _THROWN_MM / size_mm
    if not (border & dull).any():
        return border & dull
    _, labels = cv2.connectedComponents((near := dilate(border & dull, 2)).view(np.uint8))
    return near & np.isin(labels, labels[near & border & dilate_outside(~crop.on_face, 1)])

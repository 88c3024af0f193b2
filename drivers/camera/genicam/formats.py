"""Chooses the pixel format, and holds each frame to it."""

import numpy as np
from numpy.typing import NDArray

from drivers.camera.genicam.link import Delivery, Link
from drivers.camera.interface import PixelFormat
from drivers.device import DeviceError

_CODES = {
    PixelFormat.MONO8: 0x01080001,
    PixelFormat.BAYER_GR8: 0x01080008,
    PixelFormat.BAYER_RG8: 0x01080009,
    PixelFormat.BAYER_GB8: 0x0108000A,
    PixelFormat.BAYER_BG8: 0x0108000B,
    PixelFormat.RGB8: 0x02180014,
}


def spellings(pixel_format: PixelFormat) -> tuple[str, ...]:
    """GigE Vision 1 had its own name for RGB8."""
    return ("RGB8", "RGB8Packed") if pixel_format is PixelFormat.RGB8 else (pixel_format.value,)


def choose_format(link: Link, asked: PixelFormat | None) -> PixelFormat:
    choices = link.choices("PixelFormat")
    offered = [each for each in PixelFormat if set(spellings(each)) & set(choices)]
    if any(name.startswith("Bayer") for name in choices) and PixelFormat.MONO8 in offered:
        # With its processing off, a colour camera's Mono8 can be the raw mosaic.
        offered.remove(PixelFormat.MONO8)
        if asked is PixelFormat.MONO8:
            problem = "has a colour sensor, whose Bayer mosaic would be taken for grey in Mono8"
            raise DeviceError("camera", problem, "Remove `camera.pixel_format`")
    if asked in offered:
        return asked
    if asked is None and len(native := _native(link, offered)) == 1:
        return native[0]
    if not offered:
        problem = f"offers only {', '.join(choices)}"
        raise DeviceError("camera", problem, "Use a camera with an 8-bit Bayer, RGB or grey format")
    problem = f"does not offer {asked}" if asked else "does not say which format is its sensor's"
    raise DeviceError("camera", problem, f"Set `camera.pixel_format` to {' or '.join(offered)}")


def _native(link: Link, offered: list[PixelFormat]) -> list[PixelFormat]:
    """The formats that could be the sensor's own."""
    mosaics = [each for each in offered if each.startswith("Bayer")]
    if len(mosaics) > 1 and link.has("PixelColorFilter"):
        return [each for each in mosaics if each == f"{link.read('PixelColorFilter')}8"]
    return mosaics or [each for each in offered if each is PixelFormat.RGB8] or offered


def pixels_of(
    delivery: Delivery, pixel_format: PixelFormat, shape: tuple[int, int]
) -> NDArray[np.uint8]:
    declared = delivery.pixel_format_code
    full_shape = (*shape, 3) if pixel_format is PixelFormat.RGB8 else shape
    if declared not in (_CODES[pixel_format], *spellings(pixel_format)):
        name = next((each for each, code in _CODES.items() if code == declared), declared)
        problem = f"was set to {pixel_format} but sent {name}"
    elif delivery.shape != shape or delivery.data.size != np.prod(full_shape):
        sent = f"{delivery.shape[1]}×{delivery.shape[0]} in {delivery.data.size} bytes"
        problem = f"was set to {shape[1]}×{shape[0]} pixels but sent {sent}"
    else:
        return delivery.data.reshape(full_shape)
    raise DeviceError("camera", problem, "Power-cycle the camera, then press reset")

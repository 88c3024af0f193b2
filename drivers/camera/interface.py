from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from drivers.device import Device, DeviceError


class PixelFormat(StrEnum):
    """GenICam names: BayerRG8 has red at the top-left pixel."""

    MONO8 = "Mono8"
    RGB8 = "RGB8"
    BAYER_RG8 = "BayerRG8"
    BAYER_GR8 = "BayerGR8"
    BAYER_GB8 = "BayerGB8"
    BAYER_BG8 = "BayerBG8"


@dataclass(frozen=True)
class Frame:
    pixels: NDArray[np.uint8]
    """Linear and unprocessed: rows × columns, × 3 for RGB8."""
    pixel_format: PixelFormat
    frame_id: int
    """Rises with every exposure while the camera stays connected."""


class FrameLostError(DeviceError):
    """The light may have changed since, so only the caller can expose again."""


class Camera(Device, Protocol):
    async def capture(self, exposure_us: float, on_exposed: Callable[[], None] = ...) -> Frame:
        """One complete frame whose exposure began after this call.

        A camera that can tell when the exposure is over calls `on_exposed`, once, before reading
        the frame out. Given one, it may raise FrameLostError rather than expose again.
        """

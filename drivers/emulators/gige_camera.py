"""A GigE Vision camera on loopback, whose frames come from any source."""

import asyncio
import contextlib
import tempfile
from collections.abc import Awaitable, Callable
from pathlib import Path

from drivers.camera.interface import Frame
from drivers.device import DeviceError
from drivers.emulators.gige_device import ADDRESS, EXPOSURE_US, LOSS, GigeDevice, Sensor
from drivers.identity import EMULATED_SERIAL_PREFIX
from drivers.process.child import ChildProcess

_START_TIMEOUT_S = 60
_SIZING_EXPOSURE_US = 1000
_DAMAGE = 0.3


class GigeCameraEmulator:
    """The protocol fixes its port, so a network namespace holds only one.

    `close` is a pulled cable, and `start` afterwards a camera that has lost its settings.
    """

    address = ADDRESS
    serial = f"{EMULATED_SERIAL_PREFIX}-CAM"

    def __init__(
        self, expose: Callable[[float], Awaitable[Frame]], heartbeat_s: float = 10
    ) -> None:
        """`expose` takes microseconds; if it raises DeviceError, that frame never arrives.

        The camera answers nothing while it runs, so `heartbeat_s` must outlast it.
        """
        self._expose, self._heartbeat_s = expose, heartbeat_s
        self._running = contextlib.AsyncExitStack()
        self.packet_loss = 0.0
        """The share of each frame's packets that is lost."""
        self.damaged_frames = 0
        """So many of the next frames lose packets."""
        self.ignores_exposure = False
        """Exposure times are acknowledged and not applied. Takes effect at `start`."""
        self.original_blackfly = False
        """From `start` on it has that name, is left in HDR mode, and ignores early triggers."""

    async def start(self) -> None:
        await self.close()
        frame = await self._expose(_SIZING_EXPOSURE_US)
        shape, pixel_format = frame.pixels.shape, frame.pixel_format
        quirks = self.ignores_exposure, self.original_blackfly
        sensor = Sensor(self.serial, shape, pixel_format, self._heartbeat_s, *quirks)
        async with contextlib.AsyncExitStack() as stack:
            path = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "frames"
            child = ChildProcess("camera emulator", GigeDevice, sensor, path)
            stack.push_async_callback(child.close)
            accepted: asyncio.Queue[tuple[asyncio.StreamReader, asyncio.StreamWriter]]
            accepted = asyncio.Queue()
            server = await asyncio.start_unix_server(lambda *link: accepted.put_nowait(link), path)
            stack.callback(server.close)
            await child.start(_START_TIMEOUT_S)
            reader, writer = await accepted.get()
            stack.callback(writer.transport.abort)
            serving = asyncio.create_task(self._serve(reader, writer, frame.pixels.size))
            stack.push_async_callback(_end, serving)
            self._running = stack.pop_all()

    async def close(self) -> None:
        await self._running.aclose()

    async def _serve(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, size: int
    ) -> None:
        with contextlib.suppress(asyncio.IncompleteReadError, ConnectionError):
            while True:
                (exposure_us,) = EXPOSURE_US.unpack(await reader.readexactly(EXPOSURE_US.size))
                try:
                    pixels = (await self._expose(exposure_us)).pixels.tobytes()
                    loss = _DAMAGE if self.damaged_frames else self.packet_loss
                    self.damaged_frames = max(0, self.damaged_frames - 1)
                except DeviceError:
                    pixels, loss = bytes(size), 1.0
                writer.write(LOSS.pack(loss) + pixels)


async def _end(task: asyncio.Task[None]) -> None:
    task.cancel()
    await asyncio.wait([task])
    if not task.cancelled():
        task.result()

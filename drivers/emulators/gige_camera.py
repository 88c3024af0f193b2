"""A GigE Vision camera on loopback, whose frames come from any source.

A child runs Aravis's fake camera, and asks its parent for each frame. Aravis is called through
ctypes, because its frame callback crashes under PyGObject.
"""

import asyncio
import contextlib
import ctypes
import itertools
import os
import re
import socket
import struct
import tempfile
import time
from collections.abc import Awaitable, Callable
from ctypes import c_char_p, c_double, c_int, c_uint32, c_void_p
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from drivers.camera.interface import Frame, PixelFormat
from drivers.device import DeviceError
from drivers.identity import EMULATED_SERIAL_PREFIX
from drivers.process.child import ChildProcess

_START_TIMEOUT_S = 60
_SIZING_EXPOSURE_US = 1000
_DAMAGE = 0.5
"""The share of packets lost, at random. With fewer, a small frame sometimes arrives whole."""
ADDRESS = "127.0.0.1"
EXPOSURE_US = LOSS = struct.Struct("d")
"""A request is an exposure time. Its reply is the share of packets to lose, then the pixels."""

_CONTROL_PORT = 3956
_SENSOR_HEIGHT, _SENSOR_WIDTH, _HEARTBEAT_MS = 0x118, 0x11C, 0x938
_MODEL_NAME, _HDR_MODE = 0x68, 0x800
_BLACKFLY_NAME = b"Blackfly BFLY-PGE-05S2C".ljust(32, b"\0")
_BLACKFLY_TRIGGER_GAP_S = 0.2
_HDR_EXPOSURES_US = (500, 2000, 8000, 32_000)
_HDR_FEATURE = f"""
<Boolean Name="pgrHDRModeEnabled"><pValue>HdrRegister</pValue></Boolean>
<IntReg Name="HdrRegister">
  <Address>{_HDR_MODE}</Address><Length>4</Length><AccessMode>RW</AccessMode>
  <pPort>Device</pPort><Sign>Unsigned</Sign><Endianess>BigEndian</Endianess>
</IntReg>
"""
_FILL = ctypes.CFUNCTYPE(None, c_void_p, c_void_p, c_uint32, c_uint32, c_uint32)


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


@dataclass(frozen=True)
class Sensor:
    serial: str
    shape: tuple[int, ...]
    pixel_format: PixelFormat
    heartbeat_s: float
    ignores_exposure: bool
    original_blackfly: bool


class GigeDevice:
    def __init__(self, sensor: Sensor, frames_socket: Path) -> None:
        try:
            self._library = ctypes.CDLL("libaravis-0.8.so.0")
        except OSError as error:
            remedy = "Run `apt install gir1.2-aravis-0.8`"
            raise DeviceError("camera emulator", f"needs Aravis ({error})", remedy) from None
        _check_port_is_free()
        self._parent = socket.socket(socket.AF_UNIX)
        self._parent.connect(str(frames_socket))
        self._replies = self._parent.makefile("rb")
        self._size = sensor.shape[0] * sensor.shape[1] * (3 if len(sensor.shape) == 3 else 1)

        description = frames_socket.with_name("genicam.xml")
        description.write_text(self._describe(sensor))
        names = (c_char_p(text.encode()) for text in (ADDRESS, sensor.serial, str(description)))
        self._device = self._call("arv_gv_fake_camera_new_full", c_void_p, *names)
        if not self._call("arv_gv_fake_camera_is_running", c_int, self._device):
            remedy = "Bring the loopback interface up: `ip link set lo up`"
            raise DeviceError("camera emulator", f"cannot listen on {ADDRESS}", remedy)
        _stop_answering_broadcasts()

        camera = self._call("arv_gv_fake_camera_get_fake_camera", c_void_p, self._device)
        for register, value in (
            (_SENSOR_HEIGHT, sensor.shape[0]),
            (_SENSOR_WIDTH, sensor.shape[1]),
            (_HEARTBEAT_MS, round(sensor.heartbeat_s * 1000)),
        ):
            self._call("arv_fake_camera_write_register", c_int, camera, register, value)
        self._trigger_gap_s = self._ready_at = 0.0
        self._hdr_exposures_us = itertools.cycle(_HDR_EXPOSURES_US)
        if sensor.original_blackfly:
            self._trigger_gap_s = _BLACKFLY_TRIGGER_GAP_S
            name = _MODEL_NAME, len(_BLACKFLY_NAME), _BLACKFLY_NAME
            self._call("arv_fake_camera_write_memory", c_int, camera, *name)
            self._call("arv_fake_camera_write_register", c_int, camera, _HDR_MODE, 1)
        self._fill = _FILL(self._expose)  # Kept, or ctypes would free it.
        self._call("arv_fake_camera_set_fill_pattern", None, camera, self._fill, None)

    def close(self) -> None:
        self._parent.shutdown(socket.SHUT_RDWR)
        self._call("g_object_unref", None, self._device)

    def _describe(self, sensor: Sensor) -> str:
        """Aravis's own description, offering only the sensor's format, and Mono8 as cameras do."""
        stock = self._call("arv_fake_camera_new", c_void_p, c_char_p(b"0"))
        xml: str = self._call("arv_fake_camera_get_genicam_xml", c_char_p, stock, None).decode()
        for name in {*PixelFormat, "Mono16"} - {sensor.pixel_format, PixelFormat.MONO8}:
            xml = re.sub(rf'<EnumEntry Name="{name}".*?</EnumEntry>', "", xml, flags=re.DOTALL)
        if sensor.ignores_exposure:
            xml = xml.replace("<FormulaTo>FROM</FormulaTo>", "<FormulaTo>1000</FormulaTo>")
        if sensor.original_blackfly:
            xml = xml.replace("</RegisterDescription>", f"{_HDR_FEATURE}</RegisterDescription>")
        return xml

    def _expose(self, buffer: int, _: int, exposure_us: int, _gain: int, _format: int) -> None:
        camera = self._call("arv_gv_fake_camera_get_fake_camera", c_void_p, self._device)
        hdr = c_uint32()
        self._call("arv_fake_camera_read_register", c_int, camera, _HDR_MODE, ctypes.byref(hdr))
        if hdr.value:
            exposure_us = next(self._hdr_exposures_us)
        reply = b""
        if time.monotonic() >= self._ready_at:
            with contextlib.suppress(OSError):
                self._parent.sendall(EXPOSURE_US.pack(exposure_us))
                reply = self._replies.read(LOSS.size + self._size)
            self._ready_at = time.monotonic() + self._trigger_gap_s
        (loss,) = LOSS.unpack_from(reply) if len(reply) == LOSS.size + self._size else (1.0,)
        self._call("g_object_set", None, self._device, b"gvsp-lost-ratio", c_double(loss), None)
        # The client may have chosen a smaller region, or Mono8, and so a smaller buffer.
        room = self._call("arv_fake_camera_get_payload", ctypes.c_size_t, camera)
        pixels = reply[LOSS.size :][:room]
        data = self._call("arv_buffer_get_data", c_void_p, c_void_p(buffer), None)
        ctypes.memmove(data, pixels, len(pixels))

    def _call(self, name: str, result_type: Any, *args: object) -> Any:
        function = self._library[name]
        function.restype = result_type
        result = function(*args)
        return c_void_p(result) if result_type is c_void_p else result


def _check_port_is_free() -> None:
    """Aravis would report success, and leave the other camera to answer."""
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
        try:
            probe.bind((ADDRESS, _CONTROL_PORT))
        except OSError as error:
            problem = f"cannot listen on {ADDRESS}:{_CONTROL_PORT} ({error.strerror})"
            remedy = "Stop the other emulator, or give each its own network namespace"
            raise DeviceError("camera emulator", problem, remedy) from None


def _stop_answering_broadcasts() -> None:
    """Aravis also listens for discovery on every network. Swap that socket for a deaf one."""
    for descriptor in [int(entry.name) for entry in Path("/proc/self/fd").iterdir()]:
        with (
            contextlib.suppress(OSError),
            socket.fromfd(descriptor, socket.AF_INET, socket.SOCK_DGRAM) as listener,
            socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as deaf,
        ):
            if listener.getsockname() == ("255.255.255.255", _CONTROL_PORT):
                deaf.setblocking(False)
                deaf.bind((ADDRESS, 0))
                os.dup2(deaf.fileno(), descriptor)

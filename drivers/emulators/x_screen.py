"""A virtual X11 screen, served by Xvfb, whose framebuffer can be read."""

import os
import shutil
import struct
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from drivers.device import DeviceError
from drivers.process.child import ChildProcess

_START_TIMEOUT_S = 60
# The XWD file's header size, width, height, bytes per row and number of colour entries.
_XWD_HEADER = struct.Struct(">I12x2I24xI24xI")
_XWD_COLOUR_BYTES = 12


class XScreenEmulator:
    """`close` and `start` are an X server dying and coming back, on the same display number."""

    def __init__(
        self, *sizes_px: tuple[int, int], number: int | None = None, depth: int = 24
    ) -> None:
        """One monitor for each size. Without a number, the first free display is taken."""
        self._sizes_px, self._number, self._depth = sizes_px, number, depth
        self._child: ChildProcess | None = None
        self._folder = Path()

    @property
    def x_display(self) -> str:
        return f":{self._number}"

    async def start(self) -> None:
        await self.close()
        self._child = ChildProcess("LCD emulator", _Xvfb, self._sizes_px, self._number, self._depth)
        await self._child.start(_START_TIMEOUT_S)
        self._number, self._folder = await self._child.call("where", timeout_s=_START_TIMEOUT_S)

    def pixels(self, monitor: int = 0) -> NDArray[np.uint8]:
        """What the monitor shows now, cursor included: rows × columns × RGB."""
        return self.framebuffer(monitor).copy()

    def framebuffer(self, monitor: int = 0) -> NDArray[np.uint8]:
        """The same as a live view, which costs only what is read of it."""
        xwd = np.memmap(self._folder / f"Xvfb_screen{monitor}", mode="r").data
        header_bytes, width, height, row_bytes, colours = _XWD_HEADER.unpack_from(xwd)
        offset = header_bytes + colours * _XWD_COLOUR_BYTES
        rows = np.frombuffer(xwd, np.uint8, height * row_bytes, offset).reshape(height, -1, 4)
        return rows[:, :width, 2::-1]

    async def close(self) -> None:
        if self._child:
            await self._child.close()


class _Xvfb:
    def __init__(self, sizes_px: list[tuple[int, int]], number: int | None, depth: int) -> None:
        if shutil.which("Xvfb") is None:
            raise DeviceError("LCD emulator", "needs Xvfb", "Run `apt install xvfb`")
        self._folder = tempfile.TemporaryDirectory()
        command = ["setpriv", "--pdeathsig", "KILL", "Xvfb", "-fbdir", self._folder.name]
        command += [] if number is None else [f":{number}"]
        # Only the abstract socket: from another network namespace, Xvfb would replace the file
        # through which a real desktop of the same number is reached.
        command += ["-nolisten", "tcp", "-nolisten", "unix", "-nolock", "-noreset"]
        for screen, (width_px, height_px) in enumerate(sizes_px):
            command += ["-screen", str(screen), f"{width_px}x{height_px}x{depth}"]
        ours, theirs = os.pipe()
        self._server = subprocess.Popen([*command, "-displayfd", str(theirs)], pass_fds=[theirs])
        os.close(theirs)
        with os.fdopen(ours) as announcement:
            self._number = announcement.readline().strip()
        if not self._number:
            self.close()
            raise DeviceError("LCD emulator", "Xvfb did not start", "Try another display number")

    def where(self) -> tuple[int, Path]:
        return int(self._number), Path(self._folder.name)

    def close(self) -> None:
        self._server.kill()
        self._server.wait()
        self._folder.cleanup()

import asyncio

import numpy as np
import pytest

from drivers.camera.interface import Frame, PixelFormat
from drivers.device import DeviceError
from drivers.emulators.gige_camera import GigeCameraEmulator


async def expose(exposure_us):
    return Frame(np.zeros((8, 8), np.uint8), PixelFormat.MONO8, 0)


async def test_it_listens_only_on_loopback_and_only_once(aravis_network):
    emulator = GigeCameraEmulator(expose)
    await emulator.start()
    try:
        command = [*aravis_network, "ss", "--udp", "--all", "--numeric", "--no-header"]
        listing = await asyncio.create_subprocess_exec(*command, stdout=asyncio.subprocess.PIPE)
        rows = (await listing.communicate())[0].decode().splitlines()
        assert {row.split()[3].partition(":")[0] for row in rows} == {"127.0.0.1"}
        with pytest.raises(DeviceError, match="Stop the other emulator"):
            await GigeCameraEmulator(expose).start()
    finally:
        await emulator.close()

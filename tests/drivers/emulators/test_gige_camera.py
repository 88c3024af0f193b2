import asyncio

import numpy as np
import pytest

from drivers.camera.interface import Frame, PixelFormat
from drivers.device import DeviceError
from drivers.emulators.gige_camera import GigeCameraEmulator


async def expose(exposure_us):
    return Frame(np.zeros((8, 8), np.uint8), PixelFormat.MONO8, 0)


async def listening_addresses(enter_network):
    command = [*enter_network, "ss", "--udp", "--all", "--numeric", "--no-header"]
    listing = await asyncio.create_subprocess_exec(*command, stdout=asyncio.subprocess.PIPE)
    rows = (await listing.communicate())[0].decode().splitlines()
    return {row.split()[3].partition(":")[0] for row in rows}


async def test_it_listens_only_on_loopback_and_only_once(aravis_network):
    emulator = GigeCameraEmulator(expose)
    await emulator.start()
    try:
        # The swapped socket lingers, unread, until Aravis's current poll ends.
        for _ in range(50):
            if (addresses := await listening_addresses(aravis_network)) == {"127.0.0.1"}:
                break
            await asyncio.sleep(0.1)
        assert addresses == {"127.0.0.1"}
        with pytest.raises(DeviceError, match="Stop the other emulator"):
            await GigeCameraEmulator(expose).start()
    finally:
        await emulator.close()

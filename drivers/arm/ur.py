"""A Universal Robots e-Series arm. ur-rtde can block while holding the GIL, so it has a child."""

import asyncio

from drivers.arm.interface import ArmState, Joints
from drivers.arm.ur_controller import UrController
from drivers.arm.ur_settings import UrSettings
from drivers.axis.driver import AxisDriver
from drivers.device import DeviceError, DeviceInfo

_POWER_UP_POLL_S = 0.05


class UrArm(AxisDriver):
    def __init__(self, settings: UrSettings) -> None:
        super().__init__("arm", UrController, settings, UrSettings)
        self._settings = settings

    async def connect(self) -> DeviceInfo:
        await self.close()  # ur-rtde's threads do not reliably survive a lost connection.
        return await super().connect()

    async def enable(self) -> None:
        """Only the first call after `connect` may unlock a protective stop or power the arm."""
        now_s, timeout_s = asyncio.get_running_loop().time, self._settings.connect_timeout_s
        give_up_s = now_s() + timeout_s
        while awaited := await self._call("step_towards_enabled", timeout_s=timeout_s):
            if now_s() > give_up_s:
                problem = f"did not {awaited} within {timeout_s:g} s"
                raise DeviceError("arm", problem, "See the pendant, then press reset")
            await asyncio.sleep(_POWER_UP_POLL_S)

    async def read(self) -> ArmState:
        state: ArmState = await self._call("measure")
        return state

    async def move_to(self, joints_deg: Joints, speed_deg_s: float, accel_deg_s2: float) -> None:
        limits_deg = self._settings.joint_limits_deg
        if len(joints_deg) != len(limits_deg):
            raise DeviceError("arm", f"has 6 joints, not {len(joints_deg)}", "Teach another pose")
        for number, (angle_deg, limits) in enumerate(zip(joints_deg, limits_deg, strict=True), 1):
            self._require_within(f"joint {number}", angle_deg, limits)
        await self._move(tuple(map(float, joints_deg)), speed_deg_s, accel_deg_s2)

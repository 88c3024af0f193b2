"""What every arm promises. Each check takes an enabled arm at `here_deg`, and MOVES it."""

import numpy as np

from drivers.arm.interface import Arm
from hil_tests.contracts import axis, require_refusal
from hil_tests.contracts.axis import AxisBench

_KINEMATIC_TOLERANCE_MM = 5


async def check_the_flange_pose_is_rigid_and_follows_the_joints(bench: AxisBench[Arm]) -> None:
    before = (await bench.device.read()).base_from_flange
    await bench.move_to(bench.there_deg)
    away = (await bench.device.read()).base_from_flange
    await bench.move_to(bench.here_deg)
    back = (await bench.device.read()).base_from_flange
    assert np.allclose(away[:3, :3] @ away[:3, :3].T, np.eye(3), atol=1e-6), "it is no rotation"
    assert 100 < np.linalg.norm(away[:3, 3]) < 2000, "the position is not in millimetres"
    assert not np.allclose(before, away, atol=1e-2), "the pose did not follow the joints"
    assert np.linalg.norm((back - before)[:3, 3]) < 1, "the same joints gave another position"


async def check_it_must_be_enabled_again_after_closing(bench: AxisBench[Arm]) -> None:
    arm = bench.device
    before = (await arm.read()).base_from_flange
    await arm.close()
    await arm.close()
    await require_refusal(arm.read(), "reading a closed arm")
    await arm.connect()
    await require_refusal(bench.move_to(bench.there_deg), "a move before enabling")
    shift_mm = np.linalg.norm(((await arm.read()).base_from_flange - before)[:3, 3])
    assert shift_mm < _KINEMATIC_TOLERANCE_MM, f"the flange seems {shift_mm:.1f} mm away"
    await arm.enable()
    await arm.enable()
    await bench.require_still_at(bench.here_deg)


CHECKS = (
    *axis.CHECKS,
    check_the_flange_pose_is_rigid_and_follows_the_joints,
    check_it_must_be_enabled_again_after_closing,
)

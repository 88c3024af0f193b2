import numpy as np
import pytest

from drivers.arm.ur_models import MODELS


def poses_of(model, count=200):
    joints_deg = np.random.default_rng(0).uniform(-180, 180, (count, 6))
    return joints_deg, np.array([model.base_from_flange(each) for each in joints_deg])


def includes(solutions_deg, joints_deg):
    apart_deg = np.abs((solutions_deg - joints_deg + 180) % 360 - 180)
    return (apart_deg.max(axis=-1) < 1e-4).any()


@pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)
def test_every_solution_reaches_its_pose_and_one_is_the_original(model):
    joints_deg, poses = poses_of(model, 40)
    for original, pose, solutions in zip(joints_deg, poses, model.joints_for(poses), strict=True):
        assert includes(solutions, original)
        for solution in solutions[~np.isnan(solutions).all(axis=1)]:
            np.testing.assert_allclose(model.base_from_flange(solution), pose, atol=1e-6)


@pytest.mark.parametrize("position_mm", [(3000, 0, 0), (0, 0, 500)], ids=["far", "over the base"])
def test_a_pose_out_of_reach_has_no_solution(position_mm):
    pose = np.eye(4)
    pose[:3, 3] = position_mm
    assert np.isnan(MODELS["UR10e"].joints_for(pose[None])).all()


@pytest.mark.parametrize("name", MODELS)
def test_the_solutions_are_those_of_ur_analytic_ik(name):
    peer = pytest.importorskip("ur_analytic_ik", reason="it has no wheel for Python 3.12")
    _, poses = poses_of(MODELS[name])
    for pose, ours in zip(poses, MODELS[name].joints_for(poses), strict=True):
        pose[:3, 3] /= 1000
        theirs = np.degrees(getattr(peer, name.lower()).inverse_kinematics(pose)).reshape(-1, 6)
        assert len(theirs) == np.isfinite(ours[:, 0]).sum()
        assert all(includes(ours, each) for each in theirs)

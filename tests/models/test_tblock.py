import cv2
import numpy as np
import pytest
import torch

from models.data.images import read_rgb
from models.networks.tblock import Tile, merge, votes, warp, with_validity


def tile_of(homographies, rows, columns):
    matrices = torch.tensor(np.array([homographies]), dtype=torch.float32)
    return Tile(matrices, torch.arange(rows).float(), torch.arange(columns).float())


@pytest.mark.parametrize("stride", [1, 2, 4, 8])
def test_each_cell_samples_where_the_homography_sends_its_centre(stride):
    homography = np.array([[0.9, 0.2, 12], [-0.1, 1.1, 20], [4e-4, -3e-4, 1]])
    ys, xs = np.mgrid[0:128:stride, 0:160:stride]
    own_coordinates = torch.tensor(np.array([[[xs, ys]]]), dtype=torch.float32)
    warped = warp(own_coordinates, stride, tile_of([homography], 48, 64), stride)
    centres = np.dstack(np.mgrid[0:48:stride, 0:64:stride][::-1]) + (stride - 1) / 2
    expected = cv2.perspectiveTransform(centres, homography)
    np.testing.assert_allclose(warped[0, 0].permute(1, 2, 0), expected, atol=1e-3)


@pytest.mark.parametrize("view", [2, 3, 4])
@pytest.mark.parametrize("stride", [1, 4])
def test_photographs_of_a_wall_align(public_data, view, stride):
    folder = public_data / "planar-views"

    def on_first_view(number, homography):
        grey = read_rgb(folder / f"img{number}.png")[..., 0].astype(np.float32)
        features = torch.tensor(cv2.GaussianBlur(grey, (0, 0), 2)[None, None, ::stride, ::stride])
        features = with_validity(features, torch.ones(1, 1, *grey.shape), stride)
        vote, warped = votes(warp(features[None], stride, tile_of([homography], 400, 600), stride))
        return vote.numpy().ravel() == 1, warped.numpy().ravel()

    def likeness(homography):
        seen, warped = on_first_view(view, homography)
        return np.corrcoef(warped[seen], on_first_view(1, np.eye(3))[1][seen])[0, 1]

    true = np.loadtxt(folder / f"H1to{view}.txt")
    assert likeness(true) > 0.85
    for x, y in [(3, 0), (-3, 0), (0, 3), (0, -3)]:
        assert likeness(true @ [[1, 0, x], [0, 1, y], [0, 0, 1]]) < likeness(true)


def test_views_that_cannot_see_a_place_do_not_vote():
    values = torch.tensor([1.0, 3, 50, 70, 90]).view(5, 1, 1, 1).expand(5, 1, 8, 8)
    valid = torch.tensor([1.0, 1, 0, 1, 1]).view(5, 1, 1, 1).expand(5, 1, 8, 8)
    elsewhere, behind_camera = np.array([[1, 0, 100], [0, 1, 0], [0, 0, 1]]), -np.eye(3)
    behind_camera[:2, 2] = -0.5
    tile = tile_of([np.eye(3)] * 3 + [elsewhere, behind_camera], 8, 8)
    mean, most = merge(warp(with_validity(values, valid, 1)[None], 1, tile, 1))[0]
    np.testing.assert_allclose(mean, 2, atol=1e-5)
    np.testing.assert_allclose(most, 3, atol=1e-5)

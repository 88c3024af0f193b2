"""Small synthetic data, and a random trunk, so that nothing is downloaded."""

import cv2
import numpy as np
import pytest
import timm
import torch
from PIL import Image
from safetensors.torch import save_file

from models.data.stored import write_sample
from models.networks.network import Network
from models.runtime.bundle import replacing
from models.runtime.manifest import Architecture, Manifest
from models.sample import Sample, View
from models.training.export import export

BACKBONE = "resnet18.a1_in1k"
LIGHTS = {"white": "white", "fringes": "phase_shift"}


class Quiet:
    def __init__(self):
        self.notes = []

    def progress(self, stage, share, detail=""):
        pass

    def note(self, message):
        self.notes.append(message)


@pytest.fixture
def reporter():
    return Quiet()


@pytest.fixture(scope="session", autouse=True)
def _one_thread():
    """Tensors this small gain nothing from threads, which crawl when the cores are busy."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@pytest.fixture(scope="session")
def make_trunk(tmp_path_factory):
    def make(seed):
        torch.manual_seed(seed)
        trunk = timm.create_model(BACKBONE, features_only=True, out_indices=(0, 1, 2))
        folder = tmp_path_factory.mktemp("trunk")
        save_file(trunk.state_dict(), folder / "model.safetensors")
        return folder

    return make


@pytest.fixture(scope="session")
def trunk_weights(make_trunk):
    return make_trunk(0)


@pytest.fixture(scope="session")
def make_network(trunk_weights):
    def make(lights=LIGHTS, mm_per_px=0.25, **choices):
        architecture = Architecture(backbone=BACKBONE, **choices)
        torch.manual_seed(1)
        network = Network(architecture, list(lights), ["dent", "scratch"]).eval()
        network.view.trunk.load_pretrained(trunk_weights)
        # With the default weights a signal fades from layer to layer, which would hide faults.
        for layer in network.modules():
            if isinstance(layer, torch.nn.Conv2d) and layer.weight.requires_grad:
                torch.nn.init.kaiming_normal_(layer.weight)
        manifest = Manifest(
            architecture=architecture,
            tiling=network.tiling,
            lights=lights,
            mm_per_px=mm_per_px,
            kinds=["dent", "scratch"],
            models=network.models,
            simulated_only=True,
        )
        return network, manifest

    return make


@pytest.fixture(scope="session")
def untrained_bundle(make_network, tmp_path_factory):
    folder = tmp_path_factory.mktemp("untrained") / "bundle"
    with replacing(folder) as staging:
        export(*make_network(), staging)
    return folder


def _spot(random, shape):
    mask = np.zeros(shape, np.uint8)
    x, y = random.integers(8, np.array(shape[::-1]) - 8).tolist()
    cv2.circle(mask, (x, y), int(random.integers(2, 5)), 1, -1)
    return mask > 0


def _texture(random, shape):
    return random.integers(90, 110, (*shape, 3), np.uint8)


@pytest.fixture(scope="session")
def make_photographs():
    """Odd rows have a bright spot. The last four rows are the test split."""

    def make(folder, count=24, masks=True):
        random = np.random.default_rng(0)
        folder.mkdir()
        lines = ["image,mask,label,part,split"]
        for number in range(count):
            image, mask = _texture(random, (40, 48)), _spot(random, (40, 48))
            mask_name = f"{number}.mask.png" if number % 2 and masks else ""
            if number % 2:
                image[mask] = 230
            if mask_name:
                Image.fromarray(mask).save(folder / mask_name)
            Image.fromarray(image).save(folder / f"{number}.png")
            label, split = ("good", "spot")[number % 2], ("train", "test")[number >= count - 4]
            lines.append(f"{number}.png,{mask_name},{label},p{number},{split}")
        (folder / "index.csv").write_text("\n".join(lines))
        return folder

    return make


@pytest.fixture(scope="session")
def make_views():
    """Turned views of a face. Odd rows have a dent, which only the fringes show."""

    def make(folder, count=12, grid_shape=(48, 56), view_shape=(56, 64), views=2):
        random = np.random.default_rng(0)
        lines = ["image,label"]
        for number in range(count):
            mask = _spot(random, grid_shape) & bool(number % 2)
            face = {light: _texture(random, grid_shape) for light in LIGHTS}
            face["fringes"][mask] = 230
            made = []
            for _ in range(views):
                centre = np.array(grid_shape[::-1]) / 2
                turn = cv2.getRotationMatrix2D(tuple(centre), random.uniform(0, 360), 0.95)
                turn[:, 2] += np.array(view_shape[::-1]) / 2 - centre
                homography = np.vstack([turn, [1e-4, -1e-4, 1]])
                images = {
                    light: cv2.warpPerspective(image, homography, view_shape[::-1])
                    for light, image in face.items()
                }
                made.append(View(images, images["white"][..., 0] >= 90, homography))
            sample = Sample(made, grid_shape, 0.25)
            write_sample(folder / str(number), sample, {"dent": mask}, LIGHTS, simulated=True)
            lines.append(f"{number},{('good', 'dent')[number % 2]}")
        (folder / "index.csv").write_text("\n".join(lines))
        return folder

    return make

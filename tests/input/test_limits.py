"""The stated limits, with memory and CPU time capped: large input works, and larger is refused."""

import json
import socket
import struct
import subprocess
import sys
import zlib
from contextlib import closing
from dataclasses import replace
from http.client import HTTPConnection

import cv2
import numpy as np
import pytest
import trimesh
import yaml
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

from cell import EXAMPLES
from cell.cli.demo import demo_models
from cell.configuration.documents import load_document
from cell.configuration.recipe import Recipe
from cell.inspection.pixels import to_rgb
from cell.inspection.preprocessing import Preprocessor
from cell.simulation.captures import captures_of
from cell.web.access.middleware import BURST, REQUESTS_PER_S, RateLimiter
from drivers.camera.genicam.driver import binned
from drivers.camera.interface import PixelFormat
from drivers.sim.optics.rig import Rig
from drivers.sim.parts import make_part
from drivers.sim.studio import Studio
from tests.release.frozen import thaw
from tests.support.examples import CALIBRATION
from tests.support.line_peers import free_port

CELL = EXAMPLES / "simulated-cell.yaml"
PANEL = EXAMPLES / "recipes/painted-panel.yaml"
TWENTY_MEGAPIXELS = (5656, 4256)
"""Seven times the simulated sensor each way, which makes 24."""


@pytest.fixture
def capped(tmp_path, monkeypatch):
    """Runs `cell`. The caps hold for each of its processes."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")

    def run(*words, memory_mb, cpu_s):
        caps = ["prlimit", f"--data={memory_mb * 10**6}", f"--cpu={cpu_s}"]
        command = [*caps, sys.executable, "-m", "cell", *map(str, words)]
        return subprocess.run(command, capture_output=True, text=True, check=False)

    return run


def write(path, content):
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def sparse(path, size_mb, start=b""):
    with write(path, start).open("r+b") as file:
        file.truncate(round(size_mb * 1e6))
    return path


def png_header(side_px):
    def chunk(name, body):
        return struct.pack(">I", len(body)) + name + body + zlib.crc32(name + body).to_bytes(4)

    header = struct.pack(">IIBBBBB", side_px, side_px, 8, 2, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", b"") + chunk(b"IEND", b"")


def image(side_px):
    def make(folder):
        return (
            "inspect",
            write(folder / "a.png", png_header(side_px)),
            "--models",
            thaw(folder) / "bundle",
        )

    return make


def panel_with(folder, views=8, **face):
    recipe = yaml.safe_load(PANEL.read_text())
    (side,) = recipe["sides"]
    side["views"] = [side["views"][n * 8 // views] | {"name": f"v{n}"} for n in range(views)]
    side["faces"][0] |= face
    return write(folder / "recipe.yaml", yaml.safe_dump(recipe))


def checking(*overrides):
    return "check", "--config", CELL, *(f"--set={each}" for each in overrides)


def planning(mesh):
    return "plan", mesh, "--units=mm", "--config", CELL, "--out=planned.yaml"


def training(data):
    return "train", data, "--out=bundle"


def huge_sensor(folder):
    text = (EXAMPLES / "sim-calibration.yaml").read_text()
    huge = write(folder / "huge.yaml", text.replace(" 808", " 9000").replace(" 608", " 9000"))
    return checking(f"calibration={huge}")


def fine_sensor(folder):
    text = (EXAMPLES / "sim-calibration.yaml").read_text()
    return checking(f"calibration={write(folder / 'fine.yaml', text.replace(' 1000', ' 7000'))}")


def cut_calibration(folder):
    text = (EXAMPLES / "sim-calibration.yaml").read_text().partition("\ntable:")[0]
    return checking(f"calibration={write(folder / 'cut.yaml', text)}")


def repeating(folder, key, count):
    recipe = yaml.safe_load(PANEL.read_text())
    return write(folder / "recipe.yaml", yaml.safe_dump(recipe | {key: recipe[key][:1] * count}))


def stored_sample(folder):
    description = {"grid_shape": [99_000, 99_000], "mm_per_px": 1, "lights": {"white": "white"}}
    description |= {"kinds": [], "simulated": True, "view_from_grid": [np.eye(3).tolist()]}
    for name in "ab":
        write(folder / name / "sample.json", json.dumps(description))
    return *training(write(folder / "index.csv", "image,label\na,good\nb,good")), "--good-only"


SQUARE_OF_9_M = {"corners_mm": [[-4500, -4500], [4500, -4500], [4500, 4500], [-4500, 4500]]}
BEYOND = {
    "81 megapixels": (image(9000), "64 megapixels"),
    "100 megapixels": (image(10_000), "64 megapixels"),
    "4 gigapixels": (image(65_000), "64 megapixels"),
    "sensor": (huge_sensor, "64 megapixels"),
    "unbinned sensor": (fine_sensor, "`camera.binning` by 7"),
    "cut calibration": (cut_calibration, "cut short"),
    "sides": (lambda f: checking(f"recipes=[{repeating(f, 'sides', 7)}]"), "at most 6"),
    "lights": (lambda f: checking(f"recipes=[{repeating(f, 'lights', 9)}]"), "at most 8"),
    "stored sample": (stored_sample, "64 megapixels"),
    "views": (lambda f: checking(f"recipes=[{panel_with(f, 129)}]"), "at most 128"),
    "face": (lambda f: checking(f"recipes=[{panel_with(f, outline=SQUARE_OF_9_M)}]"), "2.5 m²"),
    "settings": (lambda f: ("check", "--config", sparse(f / "a.yaml", 8000)), "the limit"),
    "table": (lambda f: training(sparse(f / "index.csv", 8000)), "50 MB"),
    "rows": (lambda f: training(write(f / "index.csv", "a,b\n" * 10**7)), "500,000 lines"),
    "labels": (lambda f: training(sparse(f / "coco.json", 8000)), "200 MB"),
    "mesh file": (lambda f: planning(sparse(f / "a.ply", 8000)), "200 MB"),
    "binary mesh": (
        lambda f: planning(sparse(f / "a.stl", 150.000084, struct.pack("<80xI", 3 * 10**6))),
        "limit of 1,000,000",
    ),
    "text mesh": (
        lambda f: planning(write(f / "a.obj", "v 0 0 0\nv 99 0 0\nv 0 99 0" + "\nf 1 2 3" * 10**7)),
        "limit of 1,000,000",
    ),
}


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[] if name == "100 megapixels" else pytest.mark.acceptance)
        for name in BEYOND
    ],
)
def test_input_beyond_a_limit_is_refused_cheaply(capped, tmp_path, name):
    make, limit = BEYOND[name]
    # Training imports torch, which alone takes most of this.
    done = capped(*make(tmp_path), memory_mb=1500, cpu_s=20)
    assert done.returncode == 2, done.stderr
    assert limit in done.stdout + done.stderr
    assert "Warning" not in done.stderr


@pytest.mark.acceptance
def test_a_photograph_of_twenty_megapixels_is_judged(capped, tmp_path):
    from models.networks.network import Network
    from models.runtime.manifest import Architecture, Manifest
    from models.training.export import export

    network, bundle = Network(Architecture(), ["white"], ["dent"]).eval(), tmp_path / "bundle"
    known = {"lights": {"white": "white"}, "kinds": ["dent"], "models": network.models}
    rest = {"architecture": Architecture(), "mm_per_px": None, "simulated_only": True}
    bundle.mkdir()
    export(network, Manifest(tiling=network.tiling, **known, **rest), bundle)
    texture = np.random.default_rng(0).integers(90, 140, TWENTY_MEGAPIXELS[::-1], np.uint8)
    cv2.imwrite("part.jpg", texture)
    words = ["inspect", "part.jpg", "--models", bundle, "--masks=masks", "--json"]
    done = capped(*words, memory_mb=4000, cpu_s=200)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["error_code"] is None
    assert cv2.imread("masks/part.png", cv2.IMREAD_GRAYSCALE).shape == texture.shape


@pytest.mark.acceptance
def test_a_sensor_of_twenty_megapixels_gives_the_same_views_once_binned():
    recipe = load_document(PANEL, Recipe)
    plain, fine = (Preprocessor(recipe, CALIBRATION, 0.25) for _ in range(2))

    def through_large_sensor(frame):
        rgb = cv2.resize(to_rgb(frame), TWENTY_MEGAPIXELS, interpolation=cv2.INTER_CUBIC)
        mosaic = rgb[..., 1].copy()
        mosaic[::2, ::2], mosaic[1::2, 1::2] = rgb[::2, ::2, 0], rgb[1::2, 1::2, 2]
        return binned(replace(frame, pixels=mosaic, pixel_format=PixelFormat.BAYER_RG8), 7)

    captures = captures_of(Studio(0, Rig()), make_part("painted_panel", 1), recipe)
    for capture in (next(captures), next(captures)):
        frames = {shot: through_large_sensor(each) for shot, each in capture.frames.items()}
        expected, found = plain.add(capture), fine.add(replace(capture, frames=frames))
    (found,), (expected,) = found, expected
    assert found[1].usable.sum() == pytest.approx(expected[1].usable.sum(), rel=0.01)
    np.testing.assert_allclose(
        *(seen.view.view_from_grid[:2, :2] for _, seen in (found, expected)), atol=0.01
    )


@pytest.mark.acceptance
def test_a_part_of_sixty_four_views_is_inspected(capped, tmp_path):
    words = ["demo", "--parts=1", "--fast", "--json", "--recipe", panel_with(tmp_path, 64)]
    patience = ["--set=web.enabled=false", "--set=inference.timeout_s=600"]
    done = capped(*words, "--models", demo_models(None), *patience, memory_mb=4000, cpu_s=200)
    assert done.returncode == 0, done.stderr
    part = json.loads(done.stdout)
    assert (part["views"], part["verdict"]) == (64, "NOK" if part["truth"] else "OK")


@pytest.mark.acceptance
def test_a_mesh_of_half_a_million_triangles_is_planned(capped, tmp_path):
    mesh = trimesh.creation.box((150, 100, 5))
    while len(mesh.faces) < 500_000:
        mesh = mesh.subdivide()
    mesh.export("plate.stl")
    done = capped(*planning("plate.stl"), "--exclude=*=edges", memory_mb=3000, cpu_s=200)
    assert done.returncode == 0, done.stderr
    assert load_document(tmp_path / "planned.yaml", Recipe).sides[0].views


@pytest.mark.acceptance
def test_a_running_cell_refuses_large_messages_and_floods_and_goes_on(tmp_path):
    station, plc = ("127.0.0.1", free_port()), ("127.0.0.1", free_port())
    with socket.create_server(("127.0.0.1", 0)) as mes:
        mes.settimeout(120)
        settings = [
            "web.address={}:{}".format(*station),
            'plc={{address: "{}:{}", allow: 127.0.0.1}}'.format(*plc),
            'mes={{address: "{}:{}", send_simulated: true}}'.format(*mes.getsockname()),
        ]
        words = ["run", "--json", "--config=cell.yaml", *(f"--set={each}" for each in settings)]
        command = ["prlimit", f"--data={1500 * 10**6}", sys.executable, "-m", "cell", *words]
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        with subprocess.Popen(command, cwd=thaw(tmp_path), text=True, **pipes) as daemon:
            try:
                print("reset\nstart", file=daemon.stdin, flush=True)
                assert json.loads(daemon.stdout.readline())["error_code"] is None
                with mes.accept()[0] as link:
                    link.sendall((2**32 - 1).to_bytes(4))
                    assert any("the limit is 65536" in line for line in daemon.stderr)
                with socket.create_connection(plc, 120) as link:
                    link.sendall(struct.pack(">HHHB", 1, 0, 65535, 1))
                    assert link.recv(1) == b""
                overload(station)
                print("start", file=daemon.stdin, flush=True)
                assert json.loads(daemon.stdout.readline())["error_code"] is None
            finally:
                daemon.terminate()
                daemon.communicate()


def overload(address):
    def status(method, path, **headers):
        station.request(method, path, headers={"X-Cell-Station": "1"} | headers)
        answer = station.getresponse()
        answer.read()
        return answer.status

    with closing(HTTPConnection(*address, timeout=120)) as station:
        assert status("POST", "/api/session", **{"Content-Length": str(10**10)}) == 413
    with connect("ws://{}:{}/api/live".format(*address), proxy=None, open_timeout=120) as page:
        page.send("x" * 2000)
        with pytest.raises(ConnectionClosed, match="1009"):
            page.recv(120)
    with closing(HTTPConnection(*address, timeout=120)) as station:
        answered = 0
        while (last := status("POST", "/api/nothing")) != 429 and answered < 20 * BURST:
            answered += 1
    assert last == 429
    assert answered > 0.9 * BURST


def test_an_address_gets_its_burst_and_then_its_rate_whatever_others_do():
    now_s = 0
    limiter = RateLimiter(lambda: now_s)

    def admitted(address):
        return sum(limiter.admits(address) for _ in range(2 * BURST))

    assert admitted("a") == admitted("b") == pytest.approx(BURST, abs=1)
    now_s = 1
    assert admitted("a") == pytest.approx(REQUESTS_PER_S, abs=1)
    now_s = 3600
    assert admitted("a") == pytest.approx(BURST, abs=1)

"""No command turns to any address that it was not given. Native libraries and children count."""

import importlib.util
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import typer

from cell.cli.main import app
from cell.commissioning.planning.workflow import write_recipe
from cell.commissioning.zoning.marking import PartPicture
from cell.configuration.documents import load_document
from cell.configuration.recipe import Recipe
from cell.configuration.settings import Settings
from models.data.images import encode_png
from tests.cell.cli.test_calibrate import HAND_EYE
from tests.cell.simulation.emulation.test_whole_daemon import operating
from tests.privacy.tracing import Traffic, tracer, users_environment
from tests.release.frozen import PASSWORD, thaw
from tests.support.emulated_rig import SEED, short_recipe
from tests.support.examples import PANEL
from tests.support.paths import ROOT
from tests.support.peers import require_peer
from tests.support.taught_robot import taught_version

PYTHON = sys.executable
"""Before `loopback_only` replaces it."""
CELL, DATA = "--config cell.yaml", "--data-dir data"
COLLECT = f"collect {CELL} --out collection --parts parts.csv"
LIST_PARTS = f"simulate-parts {CELL} --good 1 --defective 1 --out parts.csv"
SIMULATE = "simulate samples --type brushed-plate --recipe recipe.yaml --parts 8"
FOUR_KNOWN = "part,label\nSIM-good-1,good\nSIM-good-2,good\nSIM-bad-1,scratch\nSIM-bad-2,scratch"
POSE = "simulation.joints_deg=[167.71,-70.3,104.47,-124.17,-90,-12.29]"
TOUR = f"{CELL} --yes --set arm.settle_s=0 --set turntable.settle_s=0"

CHROMIUMS_ROUTE_CHECK = ("2001:4860:4860::8888", 443)
"""It asks the kernel for a route by connecting a UDP socket, and sends nothing."""
FAKE_CAMERAS_DISCOVERY = ("255.255.255.255", 3956)
"""Aravis's fake camera always listens for it."""

RECORDS = [
    *(f"{command} {DATA}" for command in ("results", "audit", "outbox", "yield", "verify")),
    f"review 2 --accept dust {DATA}",
    f"export --out all.csv {DATA}",
    f"report --id 2 {DATA}",
    "inspect data/inspections --masks masks",
    f"replay {DATA}",
    f"backup copy {DATA}",
    "restore copy --data-dir spare",
    *(f"users {words} {DATA}" for words in ("add ann", "password ann", "role ann admin", "list")),
    f"users remove ann {DATA}",
    f"activate bundle --unqualified {CELL}",
    f"override trial --hours 1 {CELL}",
    f"qualification {CELL}",
    "calibrate target",
    "calibrate history calibration.yaml",
    "calibrate restore calibration.yaml 0",
    f"shots recipe.yaml {CELL} --out template",
    "service install --root root",
    f"service make-safe {CELL}",
]
LONG = {
    "demo": ["demo --parts 1 --fast --trunk-weights {trunk}"],
    "desk": ["desk --simulated --good 3 --out desk", "desk --again desk --out desk-again"],
    "run": [f"check {CELL}", f"exposures {CELL}", f"run {CELL}", f"hil {CELL} --device panel"],
    "emulate": ["emulate --models bundle --recipe recipe.yaml --part-type brushed_plate"],
    "train": [
        SIMULATE,
        "data samples",
        "train samples --good-only --steps 2 --out trained --trunk-weights {trunk}",
        "evaluate samples --models bundle --jobs 2",
    ],
    "keras": ["import-keras model.keras --out imported --classes nok,ok --pixels unit"],
    "plan": [
        f"plan 60x40 {CELL} --out planned.yaml",
        "zone picture panel.yaml --out part.png",
        "zone add panel.yaml badge painted.png --limit scratch_length_mm=3",
        "zone remove panel.yaml badge",
        f"teach recipe.yaml second {CELL} --set {POSE}",
    ],
    "collect": [
        LIST_PARTS,
        COLLECT,
        "annotate export collection --out drawings",
        f"simulate-labels collection {CELL} --out drawings",
        "annotate import collection --rest-good",
    ],
    "learn": [f"learn recipe.yaml {CELL} --out learned --count 3"],
    "qualify": [f"qualify known.csv {CELL}", f"reference {CELL}"],
    "tours": [
        f"calibrate cell {TOUR} --height-mm 20",
        f"calibrate lcd {TOUR} --height-mm 20",
        f"calibrate check {TOUR}",
    ],
    "photographs": [
        "calibrate camera {chessboards} --chessboard 18x23",
        "calibrate hand-eye {hand_eye} --mount base " + HAND_EYE,
    ],
    "bench": [
        "bench --only compute --parts 1 --no-reference --models {demo}",
        "bench records --inspections 100",
    ],
    "browser": ["bench pages --inspections 100 --rounds 1"],
}
USES = {"records": [f"migrate {DATA}", *RECORDS], **LONG}


def commands(group, words=()):
    children = getattr(group, "commands", {})
    if words and (not children or group.invoke_without_command):
        yield words
    for name, child in children.items():
        yield from commands(child, (*words, name))


def test_no_command_is_left_out():
    known = set(commands(typer.main.get_command(app)))
    lines = [tuple(line.split()) for lines in USES.values() for line in lines]
    used = {words[:2] if words[:2] in known else words[:1] for words in lines}
    assert known - used == set(), "add a real use of each to USES"


@pytest.fixture
def traced(loopback_only, tmp_path):
    """Runs a program in a frozen cell's folder, and gives its traffic."""

    def run(*words, typed=""):
        trace, checkout = tmp_path / "trace", str(ROOT)
        environment = users_environment() | {"PYTHONPATH": checkout, "OMP_NUM_THREADS": "1"}
        done = subprocess.run(
            [*tracer(loopback_only, trace), *words],
            cwd=tmp_path / "cell",
            env=environment | {"XDG_CACHE_HOME": str(tmp_path / "cache")},
            input=typed,
            capture_output=True,
            text=True,
            check=False,
        )
        assert done.returncode == 0, done.stderr[-3000:]
        return Traffic.read(trace)

    thaw(tmp_path / "cell")
    return run


def test_a_native_childs_failed_attempt_is_seen(traced):
    traffic = traced("sh", "-c", "bash -c 'echo > /dev/tcp/127.0.0.1/4321' || true")
    assert traffic.dialled == {("127.0.0.1", 4321)}


def needs_of(name, request, folder):
    """Prepares what a use needs, and gives the values of its placeholders."""
    if name in ("demo", "train"):
        from huggingface_hub import hf_hub_download

        from models.runtime.imagenet import REVISIONS, WEIGHTS_FILE

        backbone = "resnet50.a1_in1k"
        weights = hf_hub_download(f"timm/{backbone}", WEIGHTS_FILE, revision=REVISIONS[backbone])
        return {"trunk": Path(weights).parent}
    if name == "bench":
        return {"demo": request.getfixturevalue("bundle")}
    if name == "photographs":
        public_data = request.getfixturevalue("public_data")
        return {"chessboards": public_data / "chessboards", "hand_eye": public_data / "hand-eye"}
    if name == "keras":
        if importlib.util.find_spec("keras") is None:
            pytest.skip("needs the keras extra")
        layers = "Input((24, 32, 3)), layers.Flatten(), layers.Dense(2, 'softmax')"
        program = f"from keras import *; Sequential([{layers}]).save('model.keras')"
        request.getfixturevalue("traced")(PYTHON, "-c", program)
    if name == "plan":
        painted = PartPicture(PANEL).blank()
        painted[300:500, 300:500] = (255, 0, 0)
        (folder / "painted.png").write_bytes(encode_png(painted))
        shutil.copy(ROOT / "config/recipes/painted-panel.yaml", folder / "panel.yaml")
    if name == "qualify":
        (folder / "known.csv").write_text(FOUR_KNOWN)
        with (folder / "recipe.yaml").open("a") as recipe:
            recipe.write("  criteria: {min_parts: 2, runs: 2}\n")
    if name == "emulate":
        request.getfixturevalue("x_network")
    if name == "browser":
        require_peer(shutil.which("chromium"), "chromium")
    return {}


@pytest.mark.parametrize(
    "name", ["records", *(pytest.param(name, marks=pytest.mark.acceptance) for name in LONG)]
)
def test_commands_dial_nothing_and_listen_only_on_loopback(name, traced, request, tmp_path):
    values = needs_of(name, request, tmp_path / "cell")
    quoted = {key: shlex.quote(str(value)) for key, value in values.items()}
    typed = {"records": f"{PASSWORD}\n" * 2, "run": "reset\nstart\nquit\n", "emulate": "quit\n"}
    lines = [line.format(**quoted) for line in USES[name]]
    traffic = traced(PYTHON, "-m", "tests.privacy.commands", *lines, typed=typed.get(name, ""))
    assert traffic.dialled <= ({CHROMIUMS_ROUTE_CHECK} if name == "browser" else set())
    outside = {each for each in traffic.bound if each[0] not in ("127.0.0.1", "::1")}
    assert outside <= ({FAKE_CAMERAS_DISCOVERY} if name == "emulate" else set())


@pytest.mark.acceptance
@pytest.mark.parametrize("taught", [False, True], ids=["steered arm", "taught arm"])
def test_the_real_drivers_dial_only_their_devices(
    taught, serve, loopback_only, tmp_path, monkeypatch
):
    options = []
    if taught:
        recipe, _, _ = taught_version(load_document(short_recipe(tmp_path), Recipe))
        write_recipe(recipe, file := tmp_path / "taught.yaml", "For a taught arm.")
        options = ["--arm=taught_positions", "--recipe", file, "--seed", SEED]
    rig, trace, program = serve(*options, short=not taught), tmp_path / "trace", tmp_path / "traced"
    words = shlex.join([*tracer(loopback_only, trace), PYTHON])
    program.write_text(f'#!/bin/sh\nexec {words} "$@"\n')
    program.chmod(0o755)
    monkeypatch.setattr(sys, "executable", str(program))
    for name in os.environ.keys() - users_environment().keys():
        monkeypatch.delenv(name)
    with operating(rig) as station:
        station.start()
        assert station.outcome("IDLE")["verdict"] == "OK"
    settings = load_document(Path(rig.config), Settings)
    arm = {settings.arm.link.tcp_port} if taught else {29999, 30002, 30003, 30004}
    camera_and_arm, panel = {3956, *arm}, settings.panel.link.tcp_port
    dialled = Traffic.read(trace).dialled
    assert {("127.0.0.1", 3956), ("127.0.0.1", panel)} <= dialled
    assert dialled <= {("127.0.0.1", port) for port in (*camera_and_arm, panel)}

"""`cell demo` and `cell run` as processes, with the networks replaced by the simulator's truth."""

import os
import queue
import re
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import httpx2
import numpy as np
import yaml

from cell.control.state_machine import State
from cell.daemon import device_factory
from cell.inspection.judgement import Explanation, Opinion, Outline
from cell.records.accounts import Accounts, Role
from cell.records.reader import Records
from cell.simulation.operator import ScriptedOperator
from drivers.sim.cell import SimulatedCell
from models.data.images import encode_jpeg
from tests.support.example_daemons import EXAMPLES, make_panel_bundle, use_script
from tests.support.paths import ROOT
from tests.support.stored_parts import make_judgement

PATIENCE_S = 120
PASSWORD = "correct horse"
MARKUP = "<img src=x onerror=document.title='pwned'>"
CHANGE = {"X-Cell-Station": "1"}
OUTLINED_MM = [(-90.0, 20.0), (-86.0, 20.0), (-86.0, 24.0), (-90.0, 24.0)]


def main(render, only_loads):
    from cell.cli.main import main as cell

    inference, cells = use_script(setattr), []

    def simulate(*args, **options):
        cells.append(SimulatedCell(*args, **options | {"render": render}))
        return cells[-1]

    async def finish():
        part = cells[-1].part
        borderline = any(flaw.depth_um == 24 for flaw in part.flaws)
        verdict, kinds = ("REVIEW", ["dent"]) if borderline else ("NOK", part.truth)
        judged = make_judgement(verdict if kinds else "OK", kinds)
        (bump,) = make_judgement("OK", ["bump"]).defects
        bump = replace(bump, face="front", model="gauge", height_um=12.0, reason="Under 25 µm")
        return replace(
            judged,
            tolerated=() if kinds else (bump,),
            defects=tuple(replace(each, face="front", x=-88.0, y=22.0) for each in judged.defects),
            pictures={"front": encode_jpeg(np.full((22, 30, 3), 128, np.uint8))},
            explanation=Explanation(
                (
                    Opinion("front", "mv_unet", 7.25, 2, 3),
                    Opinion("front", "gauge", 0.48, 0.999, 1),
                ),
                tuple(Outline("front", kind, verdict, [OUTLINED_MM]) for kind in kinds),
            ),
        )

    async def only_load(operator):
        """Presses nothing, and leaves each part and its verdict in place until a stop."""

        def attend(status):
            if status.result is None:
                if status.in_fixture and status.machine.state is State.STOPPED:
                    operator.loader.unload()
                operator.loader.serve(status)

        operator.feed.subscribe(attend)

    if only_loads:
        ScriptedOperator.work = only_load
    device_factory.SimulatedCell, inference.finish = simulate, finish
    cell()


@dataclass
class Cell:
    process: subprocess.Popen
    address: str
    data_dir: Path
    lines: queue.Queue

    def printed(self, pattern):
        while True:
            line = self.lines.get(timeout=PATIENCE_S)
            assert line is not None, "the cell has ended"
            if match := re.search(pattern, line):
                return match[0]

    def add_user(self, name, role):
        with Records.open(self.data_dir, writable=True) as records:
            Accounts(records.database).add(name, Role(role), PASSWORD, "test")

    def client(self, **options):
        options = {"headers": CHANGE, "timeout": PATIENCE_S, "trust_env": False} | options
        return httpx2.Client(base_url=self.address, **options)


def wait_for(client, condition):
    deadline_s = time.monotonic() + PATIENCE_S
    while time.monotonic() < deadline_s:
        answer = client.get("/api/live")
        if answer.is_success and condition(state := answer.json()["cell"]):
            return state
        time.sleep(0.1)
    raise TimeoutError(answer.text)


def two_view_recipes(folder):
    """Both views see the north-west quadrant, from directions 90° apart."""
    recipe = yaml.safe_load((EXAMPLES / "recipes/painted-panel.yaml").read_text())
    (side,) = recipe["sides"]
    side["views"] = [view for view in side["views"] if view["name"].startswith("nw")]
    for name in ("panel", "door"):
        (folder / f"{name}.yaml").write_text(yaml.safe_dump(recipe | {"name": name}))
    return f"recipes=[{folder / 'panel.yaml'}, {folder / 'door.yaml'}]"


@contextmanager
def running(folder, command, *overrides, render=False, only_loads=True):
    settings = [
        two_view_recipes(folder),
        f"inference.models={make_panel_bundle(folder / 'bundle')}",
        f"storage.data_dir={folder / 'data'}",
        *("storage.min_free_mb=0", "simulation.time_scale=0", *overrides),
    ]
    words = ["demo"] if command == "demo" else ["run", "--config", EXAMPLES / "simulated-cell.yaml"]
    program = f"from tests.cell.web.cells import main; main({render}, {only_loads})"
    with launched(folder, ["-c", program, *words], settings) as cell:
        yield cell


@contextmanager
def launched(folder, arguments, settings):
    """`arguments` are Python's."""
    with subprocess.Popen(
        [sys.executable, *arguments, *(f"--set={each}" for each in settings)],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
        env=os.environ | {"PYTHONPATH": str(ROOT)},
    ) as process:
        cell, log = Cell(process, "", folder / "data", queue.Queue()), []

        def listen():
            for line in process.stderr:
                sys.stderr.write(line)
                log.append(line)
                cell.lines.put(line)
            cell.lines.put(None)

        listener = threading.Thread(target=listen)
        listener.start()
        try:
            cell.address = cell.printed(r"https?://[\d.]+:\d+")
            yield cell
        finally:
            process.terminate()
            listener.join(PATIENCE_S)
            process.kill()
    assert not [line for line in log if "Traceback" in line or "Warning" in line]

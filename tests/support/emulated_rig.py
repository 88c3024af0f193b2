"""`cell emulate` and the programs that are run against it, as processes in one namespace."""

import json
import queue
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, contextmanager

import pytest
import yaml

from cell import EXAMPLES
from cell.cli.demo import demo_models

PATIENCE_S = 180
SEED = 32
"""The batch's second part, if defective, lacks paint where the short recipe looks."""


class Program:
    """Its standard output and error are each a stream of JSON lines."""

    def __init__(self, process):
        self.process, self.log = process, []
        self._lines = {"stdout": queue.Queue(), "stderr": queue.Queue()}
        self.readers = [threading.Thread(target=self._read, args=[name]) for name in self._lines]
        for reader in self.readers:
            reader.start()

    def next(self, stream="stdout", **wanted):
        while line := self._lines[stream].get(timeout=PATIENCE_S):
            if line.startswith("{") and (fields := json.loads(line)).items() >= wanted.items():
                return fields
        pytest.fail(f"it ended before {wanted}:\n{''.join(self.log[-30:])}")

    def rests(self):
        """The log line of the next state in which the daemon waits for a person."""
        while True:
            line = self.next("stderr", event="state")
            if line["state"] in ("IDLE", "HELD", "STOPPED", "ABORTED"):
                return line

    def _read(self, name):
        for line in getattr(self.process, name):
            self.log.append(line)
            self._lines[name].put(line)
        self._lines[name].put(None)


@contextmanager
def running(*arguments):
    command = [sys.executable, "-m", "cell", *map(str, arguments), "--json"]
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen(command, text=True, bufsize=1, **pipes) as process:
        program = Program(process)
        try:
            yield program
        finally:
            process.terminate()
            try:
                process.wait(60)
            finally:
                process.kill()
                for reader in program.readers:
                    reader.join()
                print(*program.log[-60:], sep="")


class ServedRig:
    def __init__(self, program):
        self._program = program
        self.config = program.next()["config"]

    def do(self, *commands):
        for command in commands:
            print(command, file=self._program.process.stdin)
            reply = self._program.next()
            assert "error" not in reply, reply
        return reply

    def until(self, condition):
        give_up_s = time.monotonic() + PATIENCE_S
        while not condition(seen := self.do("look")):
            assert time.monotonic() < give_up_s, seen
            time.sleep(0.05)
        return seen

    def shows(self, *lit):
        self.until(lambda seen: seen["lit"] == list(lit))

    def stays_still(self):
        """Waits for the axes to stop, and returns where."""
        stopped = self.until(lambda seen: not seen["moving"])
        time.sleep(0.5)
        later = self.do("look")
        assert pose(later) == pose(stopped)
        return pose(later)

    def cell(self, *arguments, typed=""):
        """Runs a command on this rig's settings to its end."""
        command = [sys.executable, "-m", "cell", *map(str, arguments), "--config", self.config]
        return subprocess.run(command, input=typed, capture_output=True, text=True, check=False)


def pose(seen):
    return (*seen["joints_deg"], seen["table_deg"])


def short_recipe(folder):
    """One view of the panel's north-west corner, by way of a waypoint in each direction."""
    recipe = yaml.safe_load((EXAMPLES / "recipes/painted-panel.yaml").read_text())
    (side,) = recipe["sides"]
    unseen = [[-20, 120], [160, 120], [160, -120], [-160, -120], [-160, 15], [-20, 15]]
    zone = {"name": "unseen", "corners_mm": unseen, "excluded_because": "one view"}
    side["faces"][0] |= {"min_views": 1, "zones": [zone]}
    via = {"joints_deg": [170, -75, 97, -110, -90, -10], "table_deg": 15}
    side["views"] = [side["views"][0] | {"via": [via]}]
    side["return_via"] = [{"joints_deg": [164, -75, 97, -110, -90, -16], "table_deg": -15}]
    path = folder / "short.yaml"
    path.write_text(yaml.safe_dump(recipe))
    return path


@pytest.fixture(scope="session")
def bundle():
    return demo_models(None)


@pytest.fixture
def serve(bundle, aravis_network, x_network, tmp_path, monkeypatch):
    """Starts the rig, with the short recipe unless told otherwise."""
    monkeypatch.setenv("OMP_NUM_THREADS", "1")

    def start(*options, short=True):
        recipe = ["--recipe", short_recipe(tmp_path), "--seed", SEED] if short else []
        arguments = ["--dir", tmp_path / "rig", "--models", bundle, *recipe, *options]
        return ServedRig(stack.enter_context(running("emulate", *arguments)))

    with ExitStack() as stack:
        yield start

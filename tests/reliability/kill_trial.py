"""`main`, in a process of its own, takes a folder, a victim and a range of seeds.

Each run starts the daemon on the same data folder, works it, and ends it with SIGKILL. Forking
spares each its imports, and this process inherits the orphans, so it sees any that stay.
"""

import ctypes
import json
import os
import random
import select
import signal
import socket
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import yaml

import cell.web.service
from cell.records.reader import Records, Search
from models.runtime.bundle import write_manifest
from tests.reliability.killable import run_daemon
from tests.reliability.plant import sections_for, short_recipe
from tests.reliability.promises import promises_of_records
from tests.reliability.surroundings import read_telegram
from tests.support.line_peers import free_port, reply
from tests.support.stored_parts import make_bundle
from tests.support.waiting import PATIENCE_S

CHILDREN = ("inference", "camera", "station")
_PR_SET_CHILD_SUBREAPER = 36
_RECOVERY_LINES = 150
_STATES_OF_TWO_PARTS = 26


def children_of(pid):
    files = Path("/proc", str(pid)).glob("task/*/children")
    return [int(child) for file in files for child in file.read_text().split()]


class Run:
    """One life of the daemon."""

    def __init__(self, trial, number, overrides=(), camera_child=False, fatal=(None, None)):
        self._trial, self._pending, self._sent = trial, b"", []
        self.state, self.recovering, self.faults, self.states_seen = "starting up", False, [], 0
        self.verdicts, self.children = [], {}
        keyboard, self._keys = os.pipe()
        self._journal, journal = os.pipe()
        overrides = [*overrides, f"simulation.joints_deg={trial.joints_deg}"]
        arguments = ["--config", trial.folder / "cell.yaml", *(f"--set={it}" for it in overrides)]
        if (pid := os.fork()) == 0:
            os.dup2(keyboard, 0)
            for descriptor, name in ((1, "printed"), (2, "log")):
                flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND
                os.dup2(os.open(trial.folder / name, flags), descriptor)
            run_daemon(arguments, journal, number, trial.suspect, camera_child, *fatal)
        self.pid = pid
        os.close(keyboard)
        os.close(journal)

    def work(self, until, patience_s=PATIENCE_S):
        """Is the operator and the MES until the condition holds, the time is up or it dies."""
        give_up_s = time.monotonic() + patience_s
        while not until() and (left_s := give_up_s - time.monotonic()) > 0:
            ready, *_ = select.select([self._journal, self._trial.mes], [], [], min(left_s, 0.5))
            if self._trial.mes in ready:
                self._trial.answer_telegram()
            if self._journal in ready:
                if not (chunk := os.read(self._journal, 65536)):
                    break
                *lines, self._pending = (self._pending + chunk).split(b"\n")
                for line in lines:
                    self._note(*json.loads(line))
        return until()

    def expect(self, what, until):
        assert self.work(until), f"{what} did not come; it is {self.state}, after {self.faults}"

    def end(self, number):
        os.kill(self.pid, number)
        self.work(lambda: False)
        status = os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])
        assert status == (-number if number == signal.SIGKILL else 0), "it ended by itself"
        os.close(self._journal)
        os.close(self._keys)

    def _note(self, kind, *facts):
        trial = self._trial
        if kind == "move":
            assert self._sent[-1:] == ["start"], "it moved before a reset and a start"
            trial.joints_deg = facts[1][0] if facts[0] == "arm" else trial.joints_deg
        elif kind == "child":
            self.children.setdefault(facts[0], []).append(facts[1])
        elif kind == "verdict":
            trial.shown[facts[0]] = facts[1]
            self.verdicts.append(facts[1])
        else:
            self.state, self.recovering, fault, code, flawed = facts
            self.states_seen += 1
            self.faults += [fault] * (self.state == "ABORTED")
            trial.started |= {code} - {None}
            if flawed and self.state == "HOLDING":
                trial.suspect = code
                trial.suspects.add(code)
            self._press()

    def _press(self):
        if self.state in ("STOPPED", "ABORTED"):
            self._type("start")  # Which must be refused.
            self._type("reset")
        elif self.state in ("IDLE", "HELD"):
            self._type("start")

    def _type(self, word):
        self._sent.append(word)
        with suppress(BrokenPipeError):
            os.write(self._keys, f"{word}\n".encode())


class Trial:
    def __init__(self, folder):
        self.folder, self.mes = folder, socket.create_server(("127.0.0.1", 0))
        self.joints_deg, self.suspect = [0] * 6, None
        self.started, self.suspects, self.shown, self.accepted = set(), set(), {}, {}
        self.counts = Counter()
        self._write_settings()

    def kill_daemon(self, seed):
        rng = random.Random(seed)
        moment = rng.choices(["store", "start-up", "way back", "end", "cycle"], [3, 1, 4, 1, 6])[0]
        fatal_line = rng.randrange(_RECOVERY_LINES) if moment == "store" else None
        # Between the verdict's commit and its lamp, which is too brief to hit from outside.
        fatal_state = "COMPLETING" if moment == "end" else None
        run = Run(self, seed, camera_child=seed % 8 == 0, fatal=(fatal_line, fatal_state))
        states = rng.randrange(3, _STATES_OF_TWO_PARTS)
        if moment == "start-up":
            run.work(lambda: run.state == "STOPPED", patience_s=rng.random())
        elif moment == "end":
            run.work(lambda: False)
        else:
            early = (True, "EXECUTE") if moment == "way back" else None
            run.work(lambda: run.states_seen >= states or (run.recovering, run.state) == early)
            # Execute lasts far longer than the other states.
            lasting_s = 0.01 if run.state != "EXECUTE" else 0.04 if run.recovering else 0.25
            run.work(lambda: False, rng.random() * lasting_s)
        run.end(signal.SIGKILL)
        assert not run.faults, f"seed {seed}: {run.faults}"
        if moment == "store" and not run.states_seen:
            self.counts["store's recovery"] += 1
        else:
            self.counts["way back" if run.recovering else run.state] += 1
        self.reap_orphans()

    def kill_between_sides(self):
        """Of a flawed part, which the next run then retests."""
        run, before = Run(self, 10**6 + 1), self.suspect
        run.expect("a flawed first side", lambda: self.suspect != before)
        run.end(signal.SIGKILL)
        self.reap_orphans()

    def kill_child(self, name, seed):
        """The cell must name the loss, or for the station not feel it, and then pass a part."""
        rng, port = random.Random(seed), free_port()
        station = ["web.enabled=true", f"web.address=127.0.0.1:{port}"] * (name == "station")
        run = Run(self, seed, station, camera_child=name == "camera")

        def victims():
            return [pid for pid in run.children.get(name, ()) if pid in children_of(run.pid)]

        states = rng.randrange(3, _STATES_OF_TWO_PARTS // 2)
        run.expect("the child", lambda: run.states_seen >= states and victims())
        run.work(lambda: False, 0.2 * rng.random())
        (victim,) = victims()
        os.kill(victim, signal.SIGKILL)
        run.expect("its successor", lambda: set(victims()) - {victim})
        before = len(run.verdicts)
        run.expect("an OK", lambda: "OK" in run.verdicts[before:])
        run.end(signal.SIGKILL)
        assert run.faults == [name] * (name != "station"), run.faults
        self.counts[f"{name} child"] += 1
        self.reap_orphans()

    def finish(self):
        run = Run(self, 10**6)
        run.expect("an OK and a NOK", lambda: {"OK", "NOK"} <= set(run.verdicts))
        run.end(signal.SIGTERM)
        self.reap_orphans()
        # The last line may have been cut short.
        for line in (self.folder / "printed").read_text().splitlines():
            with suppress(ValueError):
                id_, verdict = map(json.loads(line).get, ("id", "verdict"))
                assert self.shown.setdefault(id_, verdict) == verdict
        with Records.open(self.folder / "data") as stored:
            promises = promises_of_records(stored, self.shown, self.accepted)
            assert not (broken := {promise for promise, holds in promises if not holds}), broken
            records = list(stored.search(Search()))
        assert self.started <= {record.part_id for record in records}
        passed = {record.part_id for record in records if record.verdict == "OK"}
        assert not passed & self.suspects, "a retest cleared a part on which a defect was found"
        kept = {record.part_id for record in records if record.outcome.defects}
        assert self.suspects <= kept, "a crash lost a judged side's defects"
        self.counts.update(record.outcome.error_code or record.verdict for record in records)

    def answer_telegram(self):
        connection, _ = self.mes.accept()
        with connection, connection.makefile("rb") as stream, suppress(ConnectionError):
            request = stream.read(4)
            request += stream.read(max(int.from_bytes(request) - 4, 0))
            if len(request) > 4 and len(request) == int.from_bytes(request[:4]):
                event_id, content = read_telegram(request)
                assert self.accepted.setdefault(event_id, content) == content, "one ID, two results"
                connection.sendall(reply(event_id))

    def reap_orphans(self, patience_s=PATIENCE_S):
        stayed = []
        for pid in children_of(os.getpid()):
            handle = os.pidfd_open(pid)
            if not select.select([handle], [], [], patience_s)[0]:
                stayed.append(pid)
                os.kill(pid, signal.SIGKILL)
            os.waitpid(pid, 0)
            os.close(handle)
            self.counts["orphans that ended"] += 1
        assert not stayed, "a child was left behind"

    def _write_settings(self):
        self.folder.mkdir(parents=True, exist_ok=True)
        manifest = make_bundle(self.folder / "bundle").manifest
        changes = {"lights": {"ring": "lamps ring"}, "mm_per_px": 0.25}
        write_manifest(self.folder / "bundle", manifest.model_copy(update=changes))
        sections = sections_for("data")
        del sections["scanner"]
        patient = {"timeout_s": 30, "connect_timeout_s": 60}
        for role in ("camera", "display", "arm", "turntable", "panel"):
            sections[role] = sections[role] | patient
        sections["mes"] |= {"address": f"127.0.0.1:{self.mes.getsockname()[1]}", "timeout_s": 30}
        settings = sections | {
            "recipes": ["recipe.yaml"],
            "calibration": str(Path(cell.__file__).with_name("examples") / "sim-calibration.yaml"),
            "keyboard": True,
            "simulation": {"time_scale": 0.2},
            "inference": {},
            "storage": {"data_dir": "data", "min_free_mb": 0},
            "outbox": {"drain_s": 30},
            "web": {"enabled": False},
        }
        (self.folder / "cell.yaml").write_text(yaml.safe_dump(settings))
        recipe = short_recipe(2).model_dump(mode="json", exclude_defaults=True)
        (self.folder / "recipe.yaml").write_text(yaml.safe_dump(recipe))


def main(folder, victim, first, last):
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    trial = Trial(Path(folder))
    try:
        for seed in range(int(first), int(last)):
            trial.kill_daemon(seed) if victim == "daemon" else trial.kill_child(victim, seed)
        if victim == "daemon" and first != last:
            trial.kill_between_sides()
        trial.finish()
    finally:
        for pid in children_of(os.getpid()):
            os.kill(pid, signal.SIGKILL)
    print(json.dumps(trial.counts))

"""The daemon as a process: SIGKILL to it and to its children, and the order of its syncs."""

import json
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.reliability.counts import in_batches
from tests.reliability.kill_trial import CHILDREN
from tests.support.peers import require_peer
from tests.support.program import ROOT

PROGRAM = "import sys\nfrom tests.reliability.kill_trial import *\n{bug}\nmain(*sys.argv[1:])"


def run_trial(victim, first, last, bug="", folder=None, under=()):
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(folder or scratch)
        program = [sys.executable, "-c", PROGRAM.format(bug=bug), folder, victim, first, last]
        done = subprocess.run(
            [*under, *map(str, program)], cwd=ROOT, capture_output=True, text=True, check=False
        )
        assert done.returncode == 0, f"{done.stderr}\n{(folder / 'log').read_text()[-2000:]}"
    return json.loads(done.stdout)


def test_a_few_kills_of_the_daemon():
    run_trial("daemon", 1, 3)


@pytest.mark.acceptance
def test_two_hundred_kills_of_the_daemon():
    batches = [(first, first + 25) for first in range(0, 200, 25)]
    counts = in_batches("kills", batches, lambda seeds: run_trial("daemon", *seeds))
    moments = ("store's recovery", "way back", "CLEARING", "EXECUTE", "COMPLETING", "daemon_died")
    assert min(counts[moment] for moment in moments) >= 5


@pytest.mark.acceptance
def test_kills_of_each_child():
    counts = in_batches("child-kills", CHILDREN, lambda name: run_trial(name, 0, 6))
    assert [counts[f"{name} child"] for name in CHILDREN] == [6] * len(CHILDREN)


_ORPHAN = """
import subprocess
from tests.reliability import killable
def fork_sleeper(*_, start=killable.Loader.__init__, **options):
    start(*_, **options)
    subprocess.Popen(["sleep", "100"])
killable.Loader.__init__, Trial.reap_orphans.__defaults__ = fork_sleeper, (10,)
"""
_RESUMING = """
from cell.control.state_machine import Command, State
from tests.reliability import killable
def resume(self, status, serve=killable.Loader.serve):
    serve(self, status)
    if status.machine.state is State.CLEARING:
        import asyncio
        self._turning = asyncio.ensure_future(self._cell.turntable.home())
killable.Loader.serve = resume
"""
_FORGETFUL = "from cell.records.store import Store; Store.note_defects = lambda *_: None"


@pytest.mark.acceptance
@pytest.mark.parametrize(
    ("bug", "kills", "complaint"),
    [
        (_ORPHAN, 2, "a child was left behind"),
        (_RESUMING, 2, "it moved before a reset and a start"),
        (_FORGETFUL, 1, "a crash lost"),
    ],
    ids=["an orphan", "motion on restart", "defects forgotten"],
)
def test_the_kills_find_a_planted_bug(bug, kills, complaint):
    with pytest.raises(AssertionError, match=complaint):
        run_trial("daemon", 0, kills, bug)


def unsynced(trace):
    """What a power cut would take from a part that has moved, or from an announced verdict."""
    dirty, written, durable, problems, checked = set(), set(), set(), [], set()
    for call, arguments in re.findall(r"^\d+ +(\w+)\((.*)$", trace, re.MULTILINE):
        named = re.match(r'\d+<(/.*?)>|.*?"(/.*?)"', arguments)
        path = Path(named[named.lastindex] if named else "/")
        is_log, is_frame = path.name.endswith("-wal"), "inspections" in path.parts
        if call in ("fsync", "fdatasync"):
            dirty.discard(path)
            durable |= written if is_log else set()
        elif call in ("mkdir", "mkdirat", "openat"):
            if is_frame and (call != "openat" or "O_CREAT" in arguments):
                dirty.add(path.parent)
        elif is_frame:
            dirty.add(path)
        elif is_log:
            facts = {*re.findall(r"P-\d+-\d+", arguments), *re.findall(_UID_IN_MESSAGE, arguments)}
            if any(not fact.startswith("P-") for fact in facts - written):
                problems += [f"a verdict was committed before {each} was synced" for each in dirty]
            written |= facts
        else:
            for fact in re.findall(_ANNOUNCED, arguments):
                checked.add(fact := "".join(fact))
                problems += [f"{fact} was acted on before its commit"] * (fact not in durable)
    assert len(checked) >= 4
    return problems


_UID = r"[0-9a-f]{8}-[0-9a-f-]{27}"
_UID_IN_MESSAGE = rf'uid\\": \\"({_UID})'
_ANNOUNCED = rf'({_UID})|EXECUTE\\", false, null, \\"(P-\d+-\d+)'


@pytest.mark.parametrize(
    ("bug", "problem"),
    [
        ("", None),
        pytest.param("os.fsync = lambda _: None", "committed before", marks=pytest.mark.acceptance),
        pytest.param(
            "from cell.records.database import Database as D; prepare = D._prepare\n"
            "def lax(s, *a): prepare(s, *a); s._connection.execute('PRAGMA synchronous = NORMAL')\n"
            "D._prepare = lax",
            "acted on before",
            marks=pytest.mark.acceptance,
        ),
    ],
    ids=["as it is", "frames not synced", "commits not synced"],
)
def test_frames_then_commit_then_announcement_in_the_system_calls(tmp_path, bug, problem):
    require_peer(shutil.which("strace"), "strace")
    calls = "trace=openat,mkdir,mkdirat,write,pwrite64,sendto,fsync,fdatasync"
    strace = ["strace", "-fyqz", "--seccomp-bpf", "-s5000", "-e", calls, "-o", tmp_path / "trace"]
    run_trial("daemon", 0, 0, bug, tmp_path / "cell", under=strace)
    problems = unsynced((tmp_path / "trace").read_text(errors="replace"))
    assert bool(problems) == bool(problem), problems
    assert all(problem in each for each in problems)

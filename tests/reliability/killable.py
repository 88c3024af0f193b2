"""`cell run` in a forked process that tells a journal all it does, at once and in order.

Everything is real but the simulated devices and the models, which read stamped frames.
"""

import json
import os
import signal
import sys
from functools import partial

from cell.cli.main import main
from cell.control.state_machine import State
from cell.daemon import inference
from cell.daemon import path_check as clear_paths
from cell.records.reader import Records
from cell.records.store import Store
from cell.simulation import operator
from drivers.process.child import ChildProcess
from drivers.sim import cell as simulator
from tests.cell.records.crash_trial import die_at_line
from tests.reliability.stamps import InProcess, Piece, Stamper, StampInspectors


class Loader:
    """Loads a retest of `suspect`, if any, and then parts of which every other one is flawed."""

    def __init__(self, daemon, note, run, suspect):
        self._cell, self._scans = daemon.device_set.simulation, daemon.sequencer.scans
        self._note, self._state_changes = note, None
        self._pieces = self._each_piece(run, suspect)
        daemon.sequencer.status.subscribe_to_records(
            lambda record: note("verdict", record.id, record.verdict, record.uid)
        )
        for axis, method in [("arm", "move_to"), ("turntable", "move_to"), ("turntable", "home")]:
            device = getattr(self._cell, axis)
            setattr(device, method, partial(self._move, axis, getattr(device, method)))
        if suspect:
            self._cell.inject("table_not_homed")

    def serve(self, status):
        if status.state_changes == self._state_changes:
            return
        self._state_changes, machine = status.state_changes, status.machine
        if machine.state is State.IDLE and machine.parked:
            self._cell.load_part(next(self._pieces))
            self._scans.stand_in(self._cell.part.code)
        elif machine.state is State.HELD:
            self._cell.turn_part_over()
        code, fault = status.part and status.part.part_id, machine.fault and machine.fault.code
        flawed = bool(code and self._cell.part.flaws[0])
        self._note("state", machine.state.name, machine.recovering, fault, code, flawed)

    def _each_piece(self, run, suspect):
        if suspect:
            yield Piece(suspect)
        for number in range(10**6):
            yield Piece(f"P-{run}-{number}", ("NOK" if (run + number) % 2 else None, None))

    async def _move(self, axis, move, *arguments):
        self._note("move", axis, arguments[:1])
        await move(*arguments)


def run_daemon(arguments, journal, run, suspect, camera_child, fatal_line, fatal_state):
    """Never returns. `fatal_line` counts the lines of the store's own recovery."""

    def note(*entry):
        os.write(journal, f"{json.dumps(entry)}\n".encode())
        if entry[:2] == ("state", fatal_state):
            os.kill(os.getpid(), signal.SIGKILL)

    def open_store(*arguments, open_store=Store.__init__, **options):
        try:
            open_store(*arguments, **options)
        finally:
            sys.settrace(None)

    def begin_recovery(records, unfinished=Records.unfinished):
        Records.unfinished = unfinished
        if fatal_line is not None:
            die_at_line(fatal_line)
        return unfinished(records)

    async def start_child(child, timeout_s, start=ChildProcess.start):
        was_running = child.running
        await start(child, timeout_s)
        if not was_running:
            note("child", child.name, child.pid)

    Store.__init__, Records.unfinished = open_store, begin_recovery
    ChildProcess.start = start_child
    simulator.RenderWorker, inference.make_inspectors = Stamper, StampInspectors
    # The short recipe's poses only label its frames, and would fit no real cell.
    clear_paths.path_problem = lambda *_: None
    if not camera_child:
        simulator.ChildProcess = InProcess
    operator.loader_of = partial(Loader, note=note, run=run, suspect=suspect)
    sys.argv = ["cell", "run", "--json", *map(str, arguments)]
    try:
        main()
    except SystemExit as end:
        os._exit(end.code or 0)
    finally:
        os._exit(1)

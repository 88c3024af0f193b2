"""Run as a program: kills a working store again and again, each time in a forked child."""

import os
import random
import signal
import sys
import time
from itertools import count
from pathlib import Path

from tests.support import stored_parts as parts


def work(data_dir, bundle, journal):
    """Writes to the journal only what the store has said is durable."""
    with parts.open_store(data_dir) as store:
        setup = store.keep(parts.make_recipe(), None, bundle)
        for verdict, kinds in [("OK", []), ("NOK", ["dent"])]:
            started = parts.begin(store, setup, destinations=["mes", "mqtt"])
            os.write(journal, f"{started.id} started\n".encode())
            store.add_capture(started, parts.make_capture(started.id))
            record = store.finish(started, parts.make_judgement(verdict, kinds), 1)
            os.write(journal, f"{record.id} {record.verdict}\n".encode())


def die_at_line(last_line):
    lines = count()

    def trace(frame, *_):
        if next(lines) == last_line:
            os.kill(os.getpid(), signal.SIGKILL)
        return trace

    writers = ("store.py", "durable.py", "database.py", "setups.py", "frames.py", "outbox.py")
    sys.settrace(lambda frame, *_: trace if frame.f_code.co_filename.endswith(writers) else None)
    return lines


def lines_in_one_run(data_dir, bundle):
    """Of a store that exists already, as it does after the first kill."""
    with Path(os.devnull).open("wb") as journal:
        work(data_dir, bundle, journal.fileno())
        lines = die_at_line(None)
        work(data_dir, bundle, journal.fileno())
    sys.settrace(None)
    return next(lines)


def main(folder, kills):
    bundle = parts.make_bundle(folder / "bundle")
    journal = os.open(folder / "journal", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    seeded = random.Random(1)
    # Past the end too, so that some runs finish however slow the machine is.
    reach = 1.3 * lines_in_one_run(folder / "rehearsal", bundle)
    for number in range(kills):
        # Counting lines reaches every step; a timer also reaches the inside of SQLite.
        by_timer, moment = number % 3 == 2, seeded.random()
        if (child := os.fork()) == 0:
            if not by_timer:
                die_at_line(int(moment * reach))
            work(folder / "data", bundle, journal)
            while by_timer:
                work(folder / "data", bundle, journal)
            os.kill(os.getpid(), signal.SIGKILL)
        if by_timer:
            time.sleep(moment * 0.05)
            os.kill(child, signal.SIGKILL)
        _, status = os.waitpid(child, 0)
        assert os.waitstatus_to_exitcode(status) == -signal.SIGKILL, "the store failed by itself"


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))

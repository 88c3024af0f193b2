"""Prints each outcome of a running cell on standard output."""

import os
import sys
import syslog
from collections.abc import Callable

from cell.cli.output import print_json
from cell.cli.verdict_text import explanation, printable
from cell.daemon.logs import journal_prefix
from cell.records.record import Record, record_to_json
from cell.sequencing.sequencer import Sequencer

Truth = Callable[[], list[str]]


def report_outcomes(sequencer: Sequencer, as_json: bool, truth: Truth | None = None) -> None:
    """The cell shuts down if the reader goes away, as after `| head`."""

    def report(record: Record) -> None:
        try:
            print(journal_prefix(sys.stdout, syslog.LOG_INFO), end="")
            if as_json:
                print_json(record_to_json(record) | ({"truth": truth()} if truth else {}))
            else:
                print(_line(record, truth), flush=True)
        except BrokenPipeError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            sequencer.shut_down("standard output was closed")

    sequencer.status.subscribe_to_records(report)


def _line(record: Record, truth: Truth | None) -> str:
    notes = [
        record.source or record.part_id,
        f"[{record.provenance}]" if record.simulated else None,
        explanation(record.outcome),
        f"(planted: {', '.join(truth()) or 'nothing beyond the limits'})" if truth else None,
        *(os.path.relpath(path) for path in record.pictures.values()),
    ]
    return printable(f"{record.id:>4}  {record.verdict:6}  {'  '.join(filter(None, notes))}")

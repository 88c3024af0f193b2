"""What `cell run` and `cell demo` share: opening the daemon, and printing its outcomes."""

import os
import sys
import syslog
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import structlog
import typer

from cell.cli.output import BAD_INPUT, exclusions_text, print_json, printable, refusing, tell
from cell.configuration.documents import ConfigError
from cell.control.faults import FaultError
from cell.control.sequencer import Sequencer
from cell.daemon.claims import claim_devices
from cell.daemon.configuration import load_configuration
from cell.daemon.daemon import Daemon, open_daemon
from cell.daemon.logs import configure_logs, journal_prefix, spooled_streams
from cell.records.errors import StorageError
from cell.records.record import Record, record_to_json
from cell.records.wording import explanation, share_text
from drivers.device import DeviceError

UNFINISHED = 1
log = structlog.get_logger()

Truth = Callable[[], list[str]]


@contextmanager
def opened(config: Path, overrides: Iterable[str]) -> Iterator[Daemon]:
    with refusing(ConfigError, StorageError, DeviceError), spooled_streams():
        configuration = load_configuration(config, overrides)
        configure_logs(configuration.settings.log.level)
        with claim_devices(configuration.settings), open_daemon(configuration) as daemon:
            try:
                yield daemon
            except FaultError as error:
                tell(f"error: {printable(str(error.fault))}")
                never_worked = daemon.sequencer.status.current.last is None
                raise typer.Exit(BAD_INPUT if never_worked else UNFINISHED) from None


def log_exclusions(record: Record) -> None:
    log.info("recipe_exclusions", recipe=record.recipe, **record.inspected.to_json())


def tell_exclusions(record: Record) -> None:
    tell(exclusions_text(record.recipe, record.inspected))


def report_outcomes(
    sequencer: Sequencer,
    as_json: bool,
    truth: Truth | None = None,
    state_exclusions: Callable[[Record], None] = log_exclusions,
    uninspected: Callable[[Record], list[str]] = lambda _: [],
) -> None:
    """The cell shuts down if the reader goes away, as after `| head`."""
    stated: set[str] = set()

    def report(record: Record) -> None:
        try:
            if not as_json and record.recipe_sha256 not in stated:
                stated.add(record.recipe_sha256)
                state_exclusions(record)
            print(journal_prefix(sys.stdout, syslog.LOG_INFO), end="")
            unseen = uninspected(record)
            if as_json:
                planted = {"truth": truth(), "truth_not_inspected": unseen} if truth else {}
                print_json(record_to_json(record) | planted)
            else:
                print(_line(record, truth, unseen), flush=True)
        except BrokenPipeError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            sequencer.shut_down("standard output was closed")

    sequencer.status.subscribe_to_records(report)


def _line(record: Record, truth: Truth | None, unseen: list[str]) -> str:
    planted = [
        f"{kind} on a surface that is not inspected" if kind in unseen else kind
        for kind in (truth() if truth else ())
    ]
    notes = [
        record.source or record.part_id,
        f"[{record.provenance}]" if record.simulated else None,
        share_text(record.inspected, record.verdict),
        explanation(record.outcome),
        f"(planted: {', '.join(planted) or 'nothing beyond the limits'})" if truth else None,
        *(os.path.relpath(path) for path in record.pictures.values()),
    ]
    return printable(f"{record.id:>4}  {record.verdict:6}  {'  '.join(filter(None, notes))}")

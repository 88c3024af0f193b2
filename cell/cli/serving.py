"""What `cell run` and `cell demo` share: opening the daemon, and saying how it ended."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import typer

from cell.cli.output import BAD_INPUT, refusing, tell
from cell.cli.verdict_text import printable
from cell.configuration.problems import ConfigError
from cell.control.faults import FaultError
from cell.daemon.claims import claim_devices
from cell.daemon.configuration import load_configuration
from cell.daemon.daemon import Daemon, open_daemon
from cell.daemon.logs import configure_logs
from cell.daemon.spool import spooled_streams
from cell.records.errors import StorageError
from drivers.device import DeviceError

UNFINISHED = 1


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

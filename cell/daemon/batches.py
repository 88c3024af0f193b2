"""Runs a batch on a daemon of its own, while production's is stopped."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Protocol

from cell.configuration.settings import Settings
from cell.control.policy import Batch
from cell.daemon.claims import claim_devices
from cell.daemon.configuration import Configuration
from cell.daemon.daemon import Daemon, open_daemon
from cell.daemon.storage import open_store
from cell.qualification.ledger import Ledger
from cell.records.errors import FolderInUseError
from cell.records.purpose import Purpose
from cell.records.record import Record
from cell.records.store import Store


class UnfinishedError(Exception):
    """The daemon ended before the batch's last part. The runs so far are stored."""


class BatchHost(Protocol):
    """Whoever asked for the batch. It shows the progress, and finds someone to work the cell."""

    def tell(self, message: str) -> None: ...

    def report(self, batch: Batch, record: Record) -> None:
        """One more run has been stored."""

    def serve(self, daemon: Daemon, batch: Batch) -> None:
        """Serves the daemon until it ends."""


@contextmanager
def cell_to_ourselves(settings: Settings) -> Iterator[Ledger]:
    """Holds production's data folder and the devices. Raises StorageError or DeviceError."""
    try:
        store = open_store(settings, settings.storage.data_dir, Purpose.PRODUCTION)
    except FolderInUseError as error:
        raise FolderInUseError(error.problem, "Stop it first: it holds the devices") from None
    with store, claim_devices(settings):
        yield Ledger(store.records)


def run_batch(configuration: Configuration, store: Store, batch: Batch, host: BatchHost) -> None:
    """Returns once every part has been run. Raises UnfinishedError otherwise."""
    if not batch.done:
        batch.report = partial(host.report, batch)
        with open_daemon(configuration, batch.purpose, batch=batch, store=store) as daemon:
            host.serve(daemon, batch)
    if not batch.done:
        host.tell(f"The {batch.name} is unfinished. Run the same command again.")
        raise UnfinishedError

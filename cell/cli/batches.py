"""What the commands share that run a batch, or change what production may do."""

import asyncio
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import typer

from cell.cli.attending import batch_attendants
from cell.cli.output import refusing_bad_files, tell_printable
from cell.cli.step_report import FAILED
from cell.configuration.recipe import Recipe
from cell.control.faults import FaultError
from cell.control.policy import Batch
from cell.daemon.batch_runner import run_text
from cell.daemon.batches import UnfinishedError
from cell.daemon.configuration import Configuration, RequestError, load_configuration
from cell.daemon.daemon import Daemon
from cell.daemon.logs import configure_logs, spooled_streams
from cell.records.purpose import Purpose
from cell.records.record import Record


@contextmanager
def chosen_recipe(
    config: Path, overrides: Iterable[str] | None, name: str | None
) -> Iterator[tuple[Configuration, Recipe]]:
    """No bundle is opened, so none need exist yet. An unfinished batch ends with status 1."""
    configure_logs("warning")
    with refusing_bad_files(RequestError):
        configuration = load_configuration(config, overrides or (), with_bundles=False)
        try:
            yield configuration, configuration.recipe_named(name)
        except UnfinishedError:
            raise typer.Exit(FAILED) from None


class TerminalHost:
    def tell(self, message: str) -> None:
        tell_printable(message)

    def report(self, batch: Batch, record: Record) -> None:
        self.tell(f"[{len(batch.records)}/{len(batch.part_ids)}] {run_text(batch, record)}")

    def serve(self, daemon: Daemon, batch: Batch) -> None:
        with spooled_streams():
            judged = batch.purpose is not Purpose.COLLECTION
            attendants = batch_attendants(daemon, batch.part_ids, varies_placement=judged)
            try:
                asyncio.run(daemon.serve(*map(daemon.running, attendants)))
            except FaultError as error:
                self.tell(f"error: {error.fault}")

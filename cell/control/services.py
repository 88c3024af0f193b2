"""What the sequencer needs of inference and storage. It sets the deadlines itself."""

from collections.abc import Mapping
from typing import Protocol

from cell.control.faults import Fault
from cell.inspection.capture import CannotInspect, Capture
from cell.inspection.judgement import Finding, Judgement
from cell.inspection.suspicion import Suspicion
from cell.records.record import Record
from cell.records.store import Started
from drivers.device import DeviceInfo, Provenance

KILL_MARGIN_S = 5
"""Inference gets the first chance to end its own process when it is late."""


class Inference(Protocol):
    @property
    def running(self) -> bool: ...

    async def start(self) -> None:
        """Load the models, unless they are running."""

    async def begin(self, recipe: str) -> None:
        """Forget any earlier part."""

    async def add(self, capture: Capture) -> tuple[Finding, ...]:
        """The defects on the faces judged so far. Raises CannotInspect, like `finish`."""

    async def finish(self) -> Judgement: ...

    async def suspicion(self) -> Suspicion:
        """For a part that gets no judgement: what its views showed, on unfinished faces too."""

    async def close(self) -> None: ...


class Storage(Protocol):
    """Calls take effect in order, durably. A part's first outcome stands, and is returned again."""

    async def begin(
        self,
        recipe: str,
        part_id: str | None,
        source: str | None,
        provenance: Provenance,
        devices: Mapping[str, DeviceInfo],
    ) -> Started: ...

    async def add_capture(self, started: Started, capture: Capture) -> None: ...

    async def note_defects(self, started: Started) -> None:
        """Keep the defects found so far, for the ERROR that the part gets if the daemon dies."""

    async def finish_early(self, started: Started, judgement: Judgement, cycle_s: float) -> None:
        """Store the outcome before the cell has parked. `finish` or `abort` still follows."""

    async def finish(
        self, started: Started, result: Judgement | CannotInspect, cycle_s: float
    ) -> Record | None:
        """None, as from `abort`, if it was no production part, whose outcome nothing may show."""

    async def abort(self, started: Started, cause: Fault, cycle_s: float) -> Record | None: ...

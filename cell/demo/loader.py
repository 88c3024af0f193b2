"""Puts simulated parts on the simulated table."""

from cell.machine.states import WAITING, State
from cell.sequencing.status import Status
from cell.simulation.known_parts import known_part, loaded_again
from drivers.sim.cell import SimulatedCell
from drivers.sim.parts import Part


class Loader:
    """The only one who knows the truth about a part. The same seed gives the same parts."""

    def __init__(self, cell: SimulatedCell, seed: int, scans: bool) -> None:
        self._cell, self._seed, self._scans = cell, seed, scans
        self._part: Part | None = None
        self._count = 0
        self._served: tuple[int, str | None] | None = None

    @property
    def truth(self) -> list[str]:
        """The kinds of the out-of-limit defects on the part that was loaded last."""
        return sorted(self._part.truth) if self._part else []

    def unload(self) -> None:
        self._cell.remove_part()

    def serve(self, status: Status) -> None:
        """Load the next part or turn this one over, once each time that the cell asks."""
        asks = status.machine.state in WAITING and status.machine.parked
        if not asks or (status.state_changes, status.wanted_part) == self._served:
            return
        self._served = (status.state_changes, status.wanted_part)
        if status.machine.state is State.HELD:
            self._cell.turn_part_over()
            return
        self._count += 1
        if status.wanted_part:
            self._part = loaded_again(known_part(self._cell, status.wanted_part), self._count)
        else:
            self._part = self._cell.next_part()
        self._cell.load_part(self._part)
        if self._scans:
            self._cell.scan(status.wanted_part or f"SIM-{self._seed}-{self._count}")

"""Puts simulated parts on the simulated table."""

from dataclasses import replace

from cell.control.state_machine import WAITING, State
from cell.control.status import Status
from cell.simulation.known_parts import known_part, loaded_again
from cell.web.messages import Plant
from drivers.sim.cell import SimulatedCell
from drivers.sim.parts import Part
from drivers.sim.surface.flaws import Dent, Flaw

_MAX_DRAWS = 200
_BORDERLINE = 0.96
"""Of the limit: too close to call, so that the demo has parts to review."""


class Loader:
    """The only one who knows the truth about a part. The same seed gives the same parts."""

    def __init__(self, cell: SimulatedCell, seed: int, scans: bool) -> None:
        self._cell, self._seed, self._scans = cell, seed, scans
        self._part: Part | None = None
        self._count = 0
        self.varies_placement = True
        """Otherwise a known part always lies the same way, so that its truth can be drawn."""
        self._served: tuple[int, str | None] | None = None
        self.planted: Plant | None = None
        """What the next part will have, if someone has chosen."""

    @property
    def truth(self) -> list[str]:
        """The kinds of the out-of-limit defects on the part that was loaded last."""
        return sorted(self._part.truth) if self._part else []

    def plant(self, wish: Plant, status: Status) -> None:
        """A part that is loaded but not yet started is exchanged."""
        self.planted = wish
        if status.machine.state is State.IDLE and self._served == (status.state_changes, None):
            self._served = None
            self.serve(status)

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
            part = known_part(self._cell, status.wanted_part)
            self._part = loaded_again(part, self._count) if self.varies_placement else part
        else:
            self._part, self.planted = self._next_part(self.planted), None
        self._cell.load_part(self._part)
        if self._scans:
            self._cell.scan(status.wanted_part or f"SIM-{self._seed}-{self._count}")

    def _next_part(self, wish: Plant | None) -> Part:
        if wish is None or wish == "good":
            return self._cell.next_part(None if wish is None else False)
        for _ in range(_MAX_DRAWS):
            part = self._cell.next_part(defective=True)
            if flaws := _as_wished(part, wish):
                return replace(part, flaws=flaws)
        return part


def _as_wished(part: Part, wish: Plant) -> tuple[Flaw, ...]:
    """The part's flaws, without defects of other kinds. Empty unless it has this one."""
    if wish == "borderline_dent":
        # A wide dent as shallow as this would be lost in the paint's waviness.
        dents = [flaw for flaw in part.flaws if isinstance(flaw, Dent) and flaw.size_mm <= 15]
        return tuple(replace(dent, depth_um=_BORDERLINE * Dent.limit) for dent in dents[-1:])
    if wish not in part.truth:
        return ()
    return tuple(flaw for flaw in part.flaws if flaw.kind == wish or not flaw.out_of_limit)

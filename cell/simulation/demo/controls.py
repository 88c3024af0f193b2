"""The station's demo controls: the next part's flaw, injected faults, and who presses start."""

import secrets
from collections.abc import Callable
from functools import partial
from typing import get_args

from cell.daemon.daemon import Daemon, Service
from cell.simulation.operator import Loader, ScriptedOperator
from cell.web.messages import DemoChange, DemoState, Plant
from cell.web.service import serve_station
from drivers.sim.cell import SimulatedCell
from drivers.sim.faults import Fault

_PLANTABLE: dict[str, list[Plant]] = {
    "painted_panel": list(get_args(Plant)),
    "brushed_plate": ["good", "scratch"],
}


def demo_station(
    daemon: Daemon, operator: ScriptedOperator, tell: Callable[[str], None]
) -> Service:
    """The station with these controls, and with a link that signs in, as there is no password."""
    cell, loader, ticket = daemon.device_set.simulation, operator.loader, secrets.token_urlsafe(16)
    controls = DemoControls(cell, loader, operator) if cell and loader else None

    def announce(address: str) -> None:
        tell(f"Operator station: {address}")
        tell(f"To press its buttons and review, sign in with {address}sign-in#{ticket}")

    return serve_station(daemon, announce=announce, demo=controls, ticket=ticket)


class DemoControls:
    def __init__(self, cell: SimulatedCell, loader: Loader, operator: ScriptedOperator) -> None:
        self._loader, self._operator = loader, operator
        self._plantable = _PLANTABLE[cell.part_type]
        self._switches: dict[str, Callable[[bool], None]] = {
            "emergency_stop": cell.set_estop,
            "door_open": operator.hold_door_open,
            **{fault.value: partial(_switch, cell, fault) for fault in Fault},
        }
        self._injected = dict.fromkeys(self._switches, False)
        self._truth: list[str] | None = None
        operator.feed.subscribe_to_records(self._remember_truth)

    def state(self) -> DemoState:
        return DemoState(
            automatic=self._operator.automatic,
            plant=self._loader.next_plant,
            keeps_part=self._operator.keeps_part,
            plantable=self._plantable,
            faults=self._injected,
            truth=self._truth,
        )

    def change(self, change: DemoChange) -> str | None:
        if unknown := change.faults.keys() - self._switches.keys():
            return f"No fault is named {min(unknown)}"
        if change.plant and change.plant not in self._plantable:
            return f"This type of part cannot have the flaw {change.plant}"
        if change.automatic is not None:
            self._operator.set_automatic(change.automatic)
        if change.plant:
            self._loader.plant(change.plant, self._operator.feed.current)
        if change.plant or change.next_part:
            self._operator.exchange_part()
        for name, injected in change.faults.items():
            self._switches[name](injected)
            self._injected[name] = injected
        return None

    def _remember_truth(self, _: object) -> None:
        self._truth = self._loader.truth


def _switch(cell: SimulatedCell, fault: Fault, injected: bool) -> None:
    (cell.inject if injected else cell.clear)(fault)

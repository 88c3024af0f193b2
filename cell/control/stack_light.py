"""What the stack light shows."""

from cell.control.state_machine import FAULTED, WAITING, Machine
from cell.inspection.judgement import Verdict
from drivers.panel.interface import PanelOutputs


def stack_light(machine: Machine, verdict: Verdict | None) -> PanelOutputs:
    """`verdict` is the stored verdict of the part on the table. A fault looks like ERROR."""
    if machine.state in FAULTED:
        verdict = Verdict.ERROR
    return PanelOutputs(
        green=verdict is Verdict.OK,
        amber=verdict in (Verdict.REVIEW, Verdict.ERROR),
        red=verdict in (Verdict.NOK, Verdict.ERROR),
        # Not while the verdict is pending: it would light up over the next part.
        safe_to_load=machine.parked and machine.state in WAITING,
    )

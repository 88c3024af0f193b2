"""Every machine that can be reached, against every event."""

from itertools import product

import pytest

from cell.control.faults import DOOR_OPENED, EMERGENCY_STOP, Fault
from cell.control.state_machine import Command, Interlocks, Machine, Progress, State, refusal, step
from cell.control.status import stack_light
from cell.inspection.judgement import Verdict

SAFE = Interlocks(door_closed=True, estop_released=True)
OPEN = Interlocks(door_closed=False, estop_released=True)
FIRST, SECOND = Fault("first", "a", "b"), Fault("second", "c", "d")
INTERLOCKS = [Interlocks(*values) for values in product([True, False], repeat=2)]
EVENTS = [*Command, *Progress, *INTERLOCKS, FIRST, SECOND]
RESET, START, STOP = Command.RESET, Command.START, Command.STOP
DONE = Progress.DONE
TO_IDLE = [DONE, RESET, DONE]
UNDER_WAY = {State.STARTING, State.UNHOLDING, State.EXECUTE}


def reachable(starts, events):
    seen, frontier = set(starts), list(starts)
    while frontier:
        machine = frontier.pop()
        found = {step(machine, event) for event in events} - seen
        seen |= found
        frontier += found
    return seen


MACHINES = reachable([Machine()], EVENTS)
STEPS = [(machine, event, step(machine, event)) for machine in MACHINES for event in EVENTS]


def after(*events):
    machine = Machine()
    for event in events:
        machine = step(machine, event)
    return machine


def test_every_state_is_reached():
    assert {machine.state for machine in MACHINES} == set(State)


def test_these_are_all_the_transitions_while_the_interlocks_are_safe():
    found = {
        (before.state.name, event.name, result.state.name)
        for before, event, result in STEPS
        if before.interlocks == SAFE and event in [RESET, START, *Progress] and result != before
    }
    assert found == {
        ("CLEARING", "DONE", "STOPPED"),
        ("CLEARING", "DONE", "RESETTING"),
        ("STOPPED", "RESET", "RESETTING"),
        ("RESETTING", "DONE", "IDLE"),
        ("RESETTING", "FOUND_AWAY", "IDLE"),
        ("IDLE", "START", "STARTING"),
        ("STARTING", "DONE", "EXECUTE"),
        ("EXECUTE", "DONE", "COMPLETING"),
        ("EXECUTE", "SIDE_DONE", "HOLDING"),
        ("HOLDING", "DONE", "HELD"),
        ("HELD", "START", "UNHOLDING"),
        ("UNHOLDING", "DONE", "EXECUTE"),
        ("COMPLETING", "DONE", "COMPLETE"),
        ("COMPLETE", "DONE", "RESETTING"),
        ("STOPPING", "DONE", "STOPPED"),
        ("ABORTING", "DONE", "ABORTED"),
        ("ABORTED", "RESET", "CLEARING"),
    }


@pytest.mark.parametrize("withheld", [RESET, START])
def test_nothing_runs_after_start_up_a_stop_or_a_fault_without_both_reset_and_start(withheld):
    halted = {Machine()} | {result for _, event, result in STEPS if event in (STOP, FIRST)}
    others = [event for event in EVENTS if event is not withheld]
    assert not {machine.state for machine in reachable(halted, others)} & UNDER_WAY


def test_each_run_needs_its_own_start():
    at_rest = {machine for machine in MACHINES if machine.state not in UNDER_WAY}
    others = [event for event in EVENTS if event is not START]
    assert not {machine.state for machine in reachable(at_rest, others)} & UNDER_WAY


def test_nothing_is_under_way_unless_the_interlocks_are_safe():
    assert {machine.interlocks for machine in MACHINES if machine.state in UNDER_WAY} == {SAFE}


def test_a_stop_is_obeyed_everywhere():
    states = {result.state for _, event, result in STEPS if event is STOP}
    assert states == {State.STOPPING, State.STOPPED, State.ABORTING, State.ABORTED}


def test_a_fault_latches_its_first_cause_until_reset():
    for before, event, result in STEPS:
        assert (result.fault is not None) == (result.state in (State.ABORTING, State.ABORTED))
        if before.fault and event is not RESET:
            assert result.fault == before.fault
        if not before.fault and isinstance(event, Fault):
            assert result.fault == event


def test_a_refused_command_changes_nothing_and_any_other_start_or_reset_does():
    for before, event, result in STEPS:
        if event in (RESET, START):
            assert (result == before) == bool(refusal(before, event))


def test_closing_the_door_or_releasing_the_emergency_stop_resumes_nothing():
    assert all(result.state is before.state for before, event, result in STEPS if event == SAFE)


def test_the_cell_can_work_again_from_anywhere():
    for machine in MACHINES:
        assert State.EXECUTE in {
            each.state for each in reachable([machine], [SAFE, *Command, DONE])
        }


@pytest.mark.parametrize(
    ("events", "fault"),
    [
        ([DONE], None),
        (TO_IDLE, None),
        ([*TO_IDLE, START, DONE, Progress.SIDE_DONE, DONE], None),
        ([*TO_IDLE, START, DONE, DONE], None),
        ([DONE, RESET], DOOR_OPENED),
        ([FIRST, DONE, RESET], DOOR_OPENED),
        ([DONE, RESET, Progress.FOUND_AWAY], DOOR_OPENED),
        ([*TO_IDLE, START], DOOR_OPENED),
        ([*TO_IDLE, START, DONE], DOOR_OPENED),
    ],
)
def test_where_the_door_may_open(events, fault):
    assert after(*events, OPEN).fault == fault


def test_the_emergency_stop_aborts_everywhere():
    pressed = Interlocks(door_closed=True, estop_released=False)
    assert {step(m, pressed).fault for m in MACHINES if not m.fault} == {EMERGENCY_STOP}


def test_recovery_is_a_run_of_its_own():
    away = [DONE, RESET, Progress.FOUND_AWAY]
    assert after(*away, START, DONE).recovering
    assert after(*away, START, DONE, DONE, DONE, DONE, DONE) == after(*TO_IDLE)


def test_safe_to_load_only_while_parked_and_waiting():
    lit = {(m.state, m.parked, m.recovering) for m in MACHINES if stack_light(m, None).safe_to_load}
    assert lit == {(State.IDLE, True, False), (State.HELD, True, False)}


@pytest.mark.parametrize(
    ("verdict", "lamps"),
    [
        (None, set()),
        (Verdict.OK, {"green"}),
        (Verdict.REVIEW, {"amber"}),
        (Verdict.NOK, {"red"}),
        (Verdict.ERROR, {"amber", "red"}),
    ],
)
def test_the_lamps(verdict, lamps):
    def lit(machine):
        return {name for name, on in vars(stack_light(machine, verdict)).items() if on}

    assert lit(after(*TO_IDLE)) == lamps | {"safe_to_load"}
    assert lit(after(*TO_IDLE, FIRST)) == {"amber", "red"}


def test_states_have_packml_s_numbers():
    assert [state.value for state in State] == [1, 2, 3, 4, 6, 7, 8, 9, 10, 11, 12, 15, 16, 17]


@pytest.mark.parametrize(
    "events", [[], [*TO_IDLE, START, DONE, STOP]], ids=["start-up", "stopping"]
)
def test_the_door_may_open_while_the_cell_goes_out_of_service(events):
    assert after(*events, OPEN).fault is None


@pytest.mark.parametrize(
    ("interlocks", "reason"),
    [
        (OPEN, "Close the door first"),
        (Interlocks(door_closed=True, estop_released=False), "Release the emergency stop first"),
    ],
)
def test_an_open_interlock_refuses_a_reset_by_name(interlocks, reason):
    assert refusal(after(FIRST, DONE, interlocks), RESET) == reason


def test_a_cell_that_was_stopped_or_faulted_is_not_parked_until_it_is_measured():
    out_of_service = {State.STOPPING, State.STOPPED, State.ABORTING, State.ABORTED, State.CLEARING}
    assert not any(machine.parked for machine in MACHINES if machine.state in out_of_service)

import pytest

from cell.control.panel import Buttons
from cell.control.state_machine import Command
from drivers.panel.interface import Button, PanelInputs


def read(buttons, now_s, held=(), **presses):
    counts = {button: presses.get(button, 0) for button in Button}
    inputs = PanelInputs(counts, frozenset(map(Button, held)), True, True, None)
    commands = buttons.commands(inputs, now_s)
    buttons.accept_presses()
    return commands


@pytest.fixture
def buttons():
    buttons = Buttons(max_press_s=3)
    read(buttons, 0)
    return buttons


def test_a_press_between_two_readings_counts_once(buttons):
    assert read(buttons, 1, start=1) == [Command.START]
    assert read(buttons, 2, start=1) == []


def test_start_acts_on_release(buttons):
    assert read(buttons, 1, ["start"], start=1) == []
    assert read(buttons, 2, start=1) == [Command.START]


def test_a_jammed_button_starts_nothing_even_when_it_comes_free(buttons):
    assert read(buttons, 1, ["start"], start=1) == []
    assert read(buttons, 4.1, start=1) == []


def test_a_button_held_at_start_up_counts_only_after_it_was_released():
    buttons = Buttons(max_press_s=3)
    assert read(buttons, 0, ["reset"]) == []
    assert read(buttons, 0.1, ["reset"], reset=1) == []
    assert read(buttons, 0.2, reset=1) == []
    assert read(buttons, 0.3, reset=2) == [Command.RESET]


def test_counts_from_before_a_connection_are_not_presses(buttons):
    buttons.forget_counts()
    assert read(buttons, 1, start=7) == []


def test_a_press_that_began_before_the_cell_changed_is_dropped(buttons):
    read(buttons, 1, ["start"], start=1)
    buttons.forget_presses()
    assert read(buttons, 1.1, start=1, reset=1) == []


def test_stop_wins_and_lasts_while_held(buttons):
    buttons.forget_presses()
    assert read(buttons, 1, ["stop"], stop=1) == [Command.STOP]
    assert read(buttons, 9, ["stop"], stop=1, start=1) == [Command.STOP]
    assert read(buttons, 10, stop=1, start=1) == []


def test_pressing_both_cannot_reset_and_then_start(buttons):
    assert read(buttons, 1, start=1, reset=1) == [Command.START, Command.RESET]


def test_a_press_may_last_up_to_the_limit_whenever_it_begins(buttons):
    read(buttons, 100, ["start"], start=1)
    assert read(buttons, 103, start=1) == [Command.START]


def test_a_panel_may_leave_out_a_button_until_its_first_press():
    buttons = Buttons(max_press_s=3)
    for counts, commands in [({}, []), ({}, []), ({Button.START: 1}, [Command.START])]:
        assert buttons.commands(PanelInputs(counts, frozenset(), True, True, None), 0) == commands
        buttons.accept_presses()


def test_a_reconnected_panel_counts_afresh_and_ends_a_press_under_way(buttons):
    read(buttons, 1, ["start"], start=1)
    buttons.forget_counts()
    assert read(buttons, 1.1, stop=4) == []


def test_a_stop_ends_a_press_under_way(buttons):
    read(buttons, 1, ["start"], start=1)
    assert read(buttons, 1.1, ["start"], start=1, stop=1) == [Command.STOP]
    assert read(buttons, 1.2, start=1, stop=1) == []


def test_no_press_counts_until_the_cell_accepts_them():
    buttons = Buttons(max_press_s=3)
    for count in (0, 1):
        inputs = PanelInputs({Button.START: count}, frozenset(), True, True, None)
        assert buttons.commands(inputs, 0) == []

"""Which span the trends show, and how one gets to another."""

import time
from datetime import date, datetime, timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cell.configuration.production import Shift
from cell.web.spans import Span, Window

SHIFTS = [
    Shift(name="early", start="06:00", end="14:00"),
    Shift(name="late", start="14:00", end="22:00"),
]
NIGHTS = [Shift(name="night", start="22:00", end="06:00")]
NOW = datetime.fromisoformat("2027-03-04T10:37+01:00")


@pytest.fixture(scope="module", autouse=True)
def _berlin():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
        time.tzset()
        yield
    time.tzset()


@pytest.mark.parametrize(
    ("span", "day", "title"),
    [
        (Span.HOUR, 4, "Thu 4 Mar 2027, 09:40–10:40, so far"),
        (Span.SHIFT, 4, "Shift early: Thu 4 Mar 2027, 06:00–14:00, so far"),
        (Span.SHIFT, 3, "Shift late: Wed 3 Mar 2027, 14:00–22:00"),
        (Span.DAY, 4, "Thu 4 Mar 2027, so far"),
        (Span.DAY, 3, "Wed 3 Mar 2027"),
        (Span.MONTH, 3, "Tue 2 Feb 2027 to Wed 3 Mar 2027"),
        (Span.YEAR, 3, "Thu 5 Mar 2026 to Wed 3 Mar 2027"),
    ],
)
def test_today_ends_now_and_the_span_is_stated(span, day, title):
    assert Window.chosen(span, SHIFTS, NOW, date(2027, 3, day)).title() == title


def test_without_a_day_the_last_24_hours_are_meant():
    title = Window.chosen(Span.DAY, SHIFTS, NOW).title()
    assert title == "Wed 3 Mar 2027, 11:00 to Thu 4 Mar 2027, 11:00, so far"


def test_the_shifts_that_have_begun_can_be_chosen():
    window = Window.chosen(Span.SHIFT, NIGHTS + SHIFTS, NOW)
    night, early = window.choices()
    assert (early.label, early.at, early.is_shown) == ("Shift early, 06:00–14:00", None, True)
    assert Window.chosen(Span.SHIFT, NIGHTS + SHIFTS, NOW, at=night.at).title() == (
        "Shift night: Wed 3 Mar 2027, 22:00 to Thu 4 Mar 2027, 06:00"
    )


@settings(max_examples=60)
@given(
    st.sampled_from(Span),
    st.sampled_from([SHIFTS, NIGHTS]),
    st.sampled_from(["2027-03-27T23:00Z", "2027-10-30T23:00Z"]),
    st.integers(0, 30 * 60),
)
def test_earlier_and_later_skip_nothing_when_the_clocks_change(span, shifts, night, minutes):
    now = (datetime.fromisoformat(night) + timedelta(minutes=minutes)).astimezone()
    windows = [Window.chosen(span, shifts, now)]
    for _ in range(3):
        windows.append(Window.chosen(span, shifts, now, at=windows[-1].earlier()))
        newer, older = (each.periods()[1] for each in windows[-2:])
        assert older[0] < newer[0] <= older[-1] < newer[-1]
        assert Window.chosen(span, shifts, now, at=windows[-1].later()).periods()[1] == newer
        assert sum(choice.is_shown for choice in windows[-1].choices()) == (
            span in (Span.HOUR, Span.SHIFT)
        )

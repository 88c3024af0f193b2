import random
import time
from datetime import UTC, datetime, timedelta
from itertools import pairwise
from zoneinfo import ZoneInfo

import pytest
from pydantic import ValidationError

from cell.configuration.production import WEEKDAYS, ProductionSettings
from cell.records.shifts import shift_at, shift_periods

BERLIN = ZoneInfo("Europe/Berlin")


def shifts(*spans, **fields):
    listed = [
        {"name": f"from {start}", "start": start, "end": end} | fields for start, end in spans
    ]
    return ProductionSettings(shifts=listed).shifts


THREE = shifts(("22:00", "6:00"), ("06:00", "14:00"), ("14:00", "22:00"))


@pytest.fixture(params=["given", "the PC's"])
def zone(request):
    with pytest.MonkeyPatch.context() as env:
        env.setenv("TZ", "UTC" if request.param == "given" else "Europe/Berlin")
        time.tzset()
        yield BERLIN if request.param == "given" else None
    time.tzset()


@pytest.mark.parametrize(
    ("moment", "since", "hours"),
    [
        ("2027-03-05T00:30+01:00", "2027-03-04T22:00:00+01:00", 8),
        ("2027-03-05T06:00+01:00", "2027-03-05T06:00:00+01:00", 8),
        ("2027-03-28T05:59+02:00", "2027-03-27T22:00:00+01:00", 7),
        ("2027-10-31T02:30+02:00", "2027-10-30T22:00:00+02:00", 9),
        ("2027-10-31T02:30+01:00", "2027-10-30T22:00:00+02:00", 9),
    ],
)
def test_a_night_follows_the_wall_clock(zone, moment, since, hours):
    period = shift_at(THREE, datetime.fromisoformat(moment), zone)
    assert (period.since.isoformat(), period.until - period.since) == (
        since,
        timedelta(hours=hours),
    )


def test_a_weekend_lies_between_shifts():
    nights = shifts(("22:00", "06:00"), days=["Mon", "FRI"])
    assert shift_at(nights, datetime(2027, 3, 6, 5, tzinfo=UTC), UTC).shift == "from 22:00"
    weekend = shift_at(nights, datetime(2027, 3, 7, 23, tzinfo=UTC), UTC)
    assert (weekend.shift, weekend.until - weekend.since) == (None, timedelta(hours=64))


def test_every_moment_lies_in_exactly_one_period(zone):
    seeded = random.Random(0)
    times = ["00:00", "01:30", "02:00", "02:15", "02:45", "03:00", "03:10", "14:00", "22:00"]
    for _ in range(40):
        changes = sorted(seeded.sample(times, seeded.randint(1, 5)))
        spans = list(pairwise([*changes, changes[0]]))
        chosen = seeded.sample(spans, seeded.randint(1, len(spans)))
        schedule = shifts(*chosen, days=seeded.sample(WEEKDAYS, seeded.randint(1, 7)))
        since = datetime(2027, *seeded.choice([(3, 26), (10, 29)]), tzinfo=UTC)
        until = since + timedelta(days=4)
        periods = list(shift_periods(schedule, since, until, zone))
        assert periods[0].since <= since < periods[0].until
        assert periods[-1].since < until <= periods[-1].until
        assert all(a.since < a.until == b.since for a, b in pairwise(periods))


@pytest.mark.parametrize(
    ("spans", "message"),
    [
        ([("22:00", "06:01"), ("06:00", "14:00")], "overlap"),
        ([("00:00", "24:00"), ("06:00", "14:00")], "overlap"),
        ([(6, 14)], "such as 06:00"),
        ([("06:00", "24:30")], "such as 06:00"),
    ],
)
def test_unclear_shifts_are_refused(spans, message):
    with pytest.raises(ValidationError, match=message):
        shifts(*spans)

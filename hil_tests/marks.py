"""Which device a test belongs to, and contracts as parameters."""

from collections.abc import Awaitable, Callable, Iterable
from typing import Any

import pytest

from hil_tests.moving import AXES

Check = Callable[[Any], Awaitable[None]]

device = pytest.mark.device
each_axis = pytest.mark.parametrize("role", [pytest.param(r, marks=device(r)) for r in AXES])


def each_check(checks: Iterable[Check]) -> pytest.MarkDecorator:
    return pytest.mark.parametrize("check", checks, ids=lambda c: c.__name__.removeprefix("check_"))

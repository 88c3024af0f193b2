"""`cell hil` brings a plugin of its own, and does not load this file."""

import pytest

pytest.exit("Run the hardware tests with `cell hil --config FILE`", returncode=2)

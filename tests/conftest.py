from pathlib import Path

import pytest
import structlog
from hypothesis import settings

import models  # noqa: F401  Switches telemetry off before a test imports timm or onnxruntime.

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _default_logging():
    """A command that is run in this process sets a log level, which later tests would inherit."""
    structlog.reset_defaults()


@pytest.fixture(scope="session")
def public_data():
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the public test data is not beside the checkout, in ../shared/data")
    return folder

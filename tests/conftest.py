import pytest
import structlog
from hypothesis import settings

import cell  # noqa: F401  Keeps BLAS to one thread, in the workers too.
import models  # noqa: F401  Switches telemetry off before a test imports timm or onnxruntime.
from tests.support.networks import aravis_network, loopback_only, x_network
from tests.support.paths import ROOT

__all__ = ["aravis_network", "loopback_only", "x_network"]

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _default_logging():
    """A command that is run in this process sets a log level, which later tests would inherit."""
    structlog.reset_defaults()


class PublicData:
    """`public_data / "name"` is the path of a set or a file, which must be there."""

    def __init__(self, folder):
        self._folder = folder

    def __truediv__(self, name):
        path = self._folder / name
        if not (path.is_file() or any(each.is_file() for each in path.rglob("*"))):
            pytest.fail(f"the public test data in {self._folder} lacks {name}")
        return path


@pytest.fixture(scope="session")
def public_data():
    folder = ROOT.parent / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the public test data is not beside the checkout, in ../shared/data")
    return PublicData(folder)

import importlib
import sys
from pathlib import Path

import pytest


@pytest.fixture
def sdk(monkeypatch, tmp_path):
    """A fresh PySpin stand-in, which child processes find too. It must end with no rule broken."""
    (producer := tmp_path / "Spinnaker_GenTL.cti").touch()
    monkeypatch.setenv("SPINNAKER_GENTL64_CTI", str(producer))
    monkeypatch.syspath_prepend(Path(__file__).with_name("stand_in"))
    module = importlib.import_module("PySpin")
    yield module
    del sys.modules["PySpin"]
    assert module.audit() == []

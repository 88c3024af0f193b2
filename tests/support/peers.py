"""Independent programs that drivers are tested against."""

import os

import pytest


def require_peer(present, debian_packages):
    """A missing peer skips the test on a developer's machine, and fails it in CI."""
    if present:
        return
    message = f"needs the Debian packages: {debian_packages}"
    if os.environ.get("CI") == "true":
        pytest.fail(message)
    pytest.skip(message)

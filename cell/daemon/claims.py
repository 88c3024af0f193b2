"""One program at a time for each real device, whichever user or data folder it has."""

import errno
import hashlib
import os
import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from cell.configuration.settings import ROLES, Settings, host_of, serial_port_of
from drivers.device import DeviceError


@contextmanager
def claim_devices(settings: Settings) -> Iterator[None]:
    """Raises DeviceError if another program of ours on this PC holds one of them.

    A claim is an abstract socket's name, which the kernel frees when its holder dies.
    """
    places = {_place(getattr(settings, role)): role for role in ROLES}
    with ExitStack() as held:
        for place, role in places.items():
            if place is None:
                continue
            claim = held.enter_context(socket.socket(socket.AF_UNIX))
            try:
                claim.bind(f"\0inspection-cell/{hashlib.sha256(place.encode()).hexdigest()}")
            except OSError as error:
                if error.errno != errno.EADDRINUSE:
                    raise
                problem = f"{place} is in use by the daemon, or by another `cell` command"
                remedy = "Stop that first: `systemctl stop inspection-cell` stops the service"
                raise DeviceError(role, problem, remedy) from None
        yield


def _place(section: object) -> str | None:
    if port := serial_port_of(section):
        return os.path.realpath(port)
    host, link = host_of(section), getattr(section, "link", None)
    return link.place if link else host

"""The controller's dashboard server: identity, power and the robot program's end."""

import contextlib
import re
import threading
from typing import Any

from drivers.device import DeviceError, DeviceInfo, Provenance

_SIMULATOR_SERIAL_ENDING = "99999"
"""Serial numbers must be numeric. UR's own simulator reports 20195599999."""
_MODE_CHECK_PERIOD_S = 0.25


class UrDashboard:
    def __init__(self, host: str, timeout_s: float) -> None:
        from dashboard_client import DashboardClient

        self._client: Any = DashboardClient(host)
        self._client.connect(round(timeout_s * 1000))

    def close(self) -> None:
        self._client.disconnect()

    def tell(self, command: str) -> None:
        """Leaves the reply unread, so this connection can be asked nothing more."""
        self._client.send(command + "\n")

    def ask(self, command: str) -> str:
        """May take 2.5 s. Most replies only acknowledge: the stream shows whether it was done."""
        self.tell(command)
        return str(self._client.receive()).strip()

    def identify(self, model: str) -> DeviceInfo:
        software = self.ask("PolyscopeVersion")
        version = re.search(r"(\d+)\.(\d+)\.\d+", software)
        if not version or not (5, 6) <= (int(version[1]), int(version[2])) < (6, 0):
            remedy = "Use an e-Series controller with PolyScope 5.6 or a later 5.x"
            raise DeviceError("arm", f"the controller runs {software!r}", remedy)
        if (found := self.ask("get robot model")).removesuffix("e") != model.removesuffix("e"):
            raise DeviceError("arm", f"is a {found}, not a {model}", "Correct `model` or `host`")
        serial = self.ask("get serial number")
        simulated = serial.endswith(_SIMULATOR_SERIAL_ENDING)
        provenance = Provenance.SIMULATED if simulated else Provenance.REAL
        return DeviceInfo(f"{model}, PolyScope {version[0]}", serial, provenance)

    def require_remote_control(self) -> None:
        if self.ask("is in remote control") != "true":
            remedy = "Switch the pendant to Remote Control, then press reset"
            raise DeviceError("arm", "is in Local mode", remedy)


class RemoteControlWatch:
    """Asks from a thread and a connection of its own, so that a slow reply holds nothing up."""

    def __init__(self, host: str, timeout_s: float) -> None:
        self._failure: Exception | None = None
        self._closing = threading.Event()
        threading.Thread(target=self._watch, args=[host, timeout_s], daemon=True).start()

    def check(self) -> None:
        if self._failure:
            raise self._failure

    def close(self) -> None:
        self._closing.set()

    def _watch(self, host: str, timeout_s: float) -> None:
        try:
            with contextlib.closing(UrDashboard(host, timeout_s)) as dashboard:
                while not self._closing.wait(_MODE_CHECK_PERIOD_S):
                    dashboard.require_remote_control()
        except (DeviceError, RuntimeError) as error:
            self._failure = error

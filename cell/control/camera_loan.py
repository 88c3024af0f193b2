"""Lends the camera, the LCD and the lamps while the cell is halted, and takes them back."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any

from cell.configuration.lights import Shot
from cell.control.deadlines import faults_of
from cell.control.imaging import Imaging
from cell.control.motion import AxisStates
from cell.control.state_machine import HALTED
from cell.control.status import Status, StatusFeed
from drivers.camera.interface import Frame
from drivers.device import DeviceError, Provenance


class StillCamera:
    """The camera and its lights, wherever the head stands. It is given no way to move an axis."""

    def __init__(
        self,
        imaging: Imaging,
        measure: Callable[[], Awaitable[AxisStates]],
        part_present: Callable[[], bool | None],
    ) -> None:
        self._imaging, self._measure, self.part_present = imaging, measure, part_present
        self._under_way: asyncio.Task[Frame] | None = None
        self._closed = False

    async def take(self, shot: Shot) -> Frame:
        """The light stays on. Cancelling leaves the exposure to end, so that `close` drains it."""
        if self._closed:
            raise RuntimeError("the camera has been given back")
        self._under_way = asyncio.create_task(self._imaging.expose_and_stay_lit(shot))
        return await asyncio.shield(self._under_way)

    async def axes(self) -> AxisStates | None:
        """None if one does not answer, as in a safety stop."""
        try:
            return await self._measure()
        except DeviceError:
            return None

    async def close(self) -> None:
        """Leaves no frame in the camera, the lamps off and the LCD black."""
        self._closed = True
        try:
            if self._under_way:
                await self._under_way
        finally:
            await self._imaging.darken()


class Loan:
    def __init__(self) -> None:
        self.ended_because: str | None = None
        self._ended = asyncio.Event()

    def end(self, why: str) -> None:
        """The first reason stands."""
        self.ended_because = self.ended_because or why
        self._ended.set()

    async def ending(self) -> None:
        await self._ended.wait()


Work = Callable[[StillCamera], Coroutine[Any, Any, None]]


class CameraLender:
    """It shares the cycle's own `Imaging`, which therefore knows a borrower's frame as stale."""

    def __init__(
        self,
        imaging: Imaging,
        make_camera: Callable[[], StillCamera],
        feed: StatusFeed,
        fail: Callable[[Exception], None],
    ) -> None:
        self._imaging, self._make_camera, self._feed, self._fail = imaging, make_camera, feed, fail
        self._loan: Loan | None = None
        self._serving: asyncio.Task[None] | None = None
        self._lent_at = -1
        feed.subscribe(self._notice_status)

    def refusal(self) -> str | None:
        status = self._feed.current
        if status.shutdown_cause:
            return "The daemon is shutting down"
        if status.machine.state not in HALTED:
            return "Stop the cell first"
        if "camera" not in status.devices:
            return "The devices have not been connected. Remove the fault's cause, and press reset"
        if status.devices["camera"].provenance is Provenance.REPLAYED:
            return "This cell reads photographs from files, and has no camera"
        return None

    def lend(self, work: Work) -> Loan:
        """Ask for the `refusal` first. The loan ends with `work`, or when the state changes."""
        if refusal := self.refusal():
            raise RuntimeError(refusal)
        if self._loan:
            self._loan.end("The camera was lent to another")
        self._loan, self._lent_at = Loan(), self._feed.current.state_changes
        self._serving = asyncio.create_task(self._serve(self._loan, work, self._serving))
        return self._loan

    async def returned(self) -> None:
        """Waits for an ended loan's last frame, and for its lights to go out."""
        if self._serving and not self._serving.done():
            await asyncio.wait([self._serving])

    def _notice_status(self, _: Status) -> None:
        status = self._feed.current
        if self._loan is None:
            return
        if status.shutdown_cause:
            self._loan.end("The daemon is shutting down")
        elif status.state_changes != self._lent_at:
            fault = status.machine.fault
            self._loan.end(fault.problem if fault else "The cell was reset")

    async def _serve(self, loan: Loan, work: Work, earlier: asyncio.Task[None] | None) -> None:
        if earlier:
            await asyncio.wait([earlier])
        if loan.ended_because:
            return
        if self._feed.current.machine.fault:
            # A reset that failed may have reconnected some devices. The next reconnects them all.
            self._imaging.forget_connection()
        camera = self._make_camera()
        working, ending = asyncio.create_task(work(camera)), asyncio.create_task(loan.ending())
        await asyncio.wait([working, ending], return_when=asyncio.FIRST_COMPLETED)
        working.cancel()
        ending.cancel()
        await asyncio.wait([working, ending])
        failures = [] if working.cancelled() else [working.exception()]
        failures += await asyncio.gather(camera.close(), return_exceptions=True)
        for failure in failures:
            if isinstance(failure, Exception):
                # As a fault, since only the reset after one reconnects the devices.
                loan.end(faults_of(failure)[0].problem)
                self._fail(failure)
        loan.end("It has ended")

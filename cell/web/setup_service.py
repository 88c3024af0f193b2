"""The daemon's side of the set-up page: one person's live picture, for as long as they look."""

import asyncio
import secrets
import time
from base64 import b64encode

from cell.commissioning import live_picture
from cell.commissioning.exposures.metering import FoundExposure
from cell.commissioning.exposures.search import search_exposures
from cell.commissioning.exposures.standpoint import Standpoint, find_standpoint
from cell.configuration.exposures import exposures_of
from cell.configuration.recipe import Recipe
from cell.control.camera_loan import StillCamera
from cell.control.state_machine import HALTED
from cell.daemon.configuration import RequestError
from cell.daemon.daemon import Daemon
from cell.daemon.switching import Switcher
from cell.records.database import storable
from cell.web.messages import PATIENCE_S, Order, OrderAnswer
from cell.web.setup_messages import CameraState, LivePicture, Look, RecipeInUse, SetupWish
from drivers.camera.interface import Frame

LAPSE_S = 3
"""Without a word from the page for so long, the lights go out."""
UNTOUCHED_S = 15 * 60
_LOCATE_PERIOD_S = 1
_OFF_FOCUS = 0.15
"""As a share of the working distance."""


class SetupService:
    """No answer waits for a device, so none holds up a stop."""

    def __init__(self, daemon: Daemon) -> None:
        self._daemon = daemon
        self._viewing: _Viewing | None = None

    def obey(self, order: Order, wish: SetupWish) -> OrderAnswer:
        answer = OrderAnswer(number=order.number, refusal=None, changed=False)
        try:
            # A late one would light the lamps for a page that has given up.
            if wish.step == "begin" and time.monotonic() - order.sent_s > PATIENCE_S:
                raise RequestError("The request reached the cell late. Try again")
            answer.setup = self._answer(wish, order.actor)
        except RequestError as error:
            answer.refusal = str(error)
        else:
            if order.action:
                self._daemon.audit(order.actor, order.action, **order.details)
        return answer

    def _answer(self, wish: SetupWish, actor: str) -> CameraState | RecipeInUse:
        if wish.step == "begin":
            return self._begin(wish, actor)
        if wish.step in ("describe", "take_exposures"):
            return self._in_use(wish)
        viewing = self._viewing
        if viewing is None or viewing.token != wish.token:
            return CameraState(token=wish.token, ended_because="The camera was given back")
        if wish.step == "end":
            viewing.loan.end("It was turned off")
        elif wish.step == "search":
            viewing.search()
        else:
            viewing.look(self._checked(wish.look))
        return viewing.state(wish.seen)

    def _begin(self, wish: SetupWish, actor: str) -> CameraState:
        recipe, look = self._running(wish.recipe), self._checked(wish.look)
        if refusal := self._camera_refusal():
            raise RequestError(refusal)
        self._viewing = _Viewing(self._daemon, self._switcher, recipe.name, actor, look)
        return self._viewing.state(seen=0)

    def _in_use(self, wish: SetupWish) -> RecipeInUse:
        recipe, switcher = self._running(wish.recipe), self._switcher
        if wish.step == "take_exposures":
            switcher.take_exposures_soon(recipe.name)
        return RecipeInUse(
            exposures_us=exposures_of(recipe),
            switching=switcher.awaits_exposures(recipe.name),
            problem=storable(switcher.exposure_problems.get(recipe.name, "")) or None,
            change_refusal=self._change_refusal(),
            camera_refusal=self._camera_refusal(),
        )

    def _change_refusal(self) -> str | None:
        status = self._daemon.sequencer.status.current
        if status.batch:
            # All of its parts must be taken with the same optics.
            return f"The cell is taking parts for {status.batch.actor}. End that run first"
        return None if status.machine.state in HALTED else "Stop the cell first"

    def _camera_refusal(self) -> str | None:
        if self._viewing and not self._viewing.loan.ended_because:
            return f"{self._viewing.actor} is using the camera on another page"
        return self._change_refusal() or self._daemon.sequencer.lender.refusal()

    @property
    def _switcher(self) -> Switcher:
        if self._daemon.switcher is None:
            raise RequestError("The cell is running a batch of parts. Set it up under `cell run`")
        return self._daemon.switcher

    def _running(self, name: str) -> Recipe:
        if name not in self._daemon.sequencer.recipe_names:
            raise RequestError(f"No recipe is named {name}")
        return self._switcher.running(name)

    def _checked(self, look: Look) -> Look:
        """The panel's own refusal would be a fault."""
        panel = self._daemon.settings.panel
        if unknown := set(look.lighting.lamps) - set(panel.lamps if panel else ()):
            raise RequestError(f"The cell has no lamp named {min(unknown)}")
        return look


class _Viewing:
    """A frame is taken only when the page has asked since the last."""

    def __init__(
        self, daemon: Daemon, switcher: Switcher, recipe: str, actor: str, look: Look
    ) -> None:
        self.actor, self.token = actor, secrets.token_hex(8)
        self._switcher, self._recipe, self._look = switcher, recipe, look
        self._settings, self._calibration = daemon.settings, daemon.device_set.devices.calibration
        self._picture: LivePicture | None = None
        self._found: list[FoundExposure] | None = None
        self._searching = False
        self._asked = asyncio.Event()
        self._loop = asyncio.get_running_loop()
        self._touched_s = self._loop.time()
        self.loan = daemon.sequencer.lender.lend(self._work)
        self._lapse: asyncio.TimerHandle | None = None
        self.look(look)

    def look(self, look: Look) -> None:
        if look != self._look:
            self._look, self._touched_s = look, self._loop.time()
        elif self._loop.time() - self._touched_s > UNTOUCHED_S:
            self.loan.end(f"Nothing was touched for {UNTOUCHED_S // 60} minutes")
        if self._lapse:
            self._lapse.cancel()
        self._lapse = self._loop.call_later(LAPSE_S, self.loan.end, "The page fell silent")
        self._asked.set()

    def search(self) -> None:
        self._searching, self._found, self._touched_s = True, None, self._loop.time()
        self.look(self._look)

    def state(self, seen: int) -> CameraState:
        if self.loan.ended_because:
            return CameraState(token=self.token, ended_because=storable(self.loan.ended_because))
        picture = self._picture if self._picture and self._picture.number != seen else None
        return CameraState(
            token=self.token, picture=picture, searching=self._searching, found=self._found
        )

    async def _work(self, camera: StillCamera) -> None:
        standpoint, locate_s = Standpoint(None), -1.0
        while await self._asked.wait():
            self._asked.clear()
            recipe, look = self._switcher.running(self._recipe), self._look
            if self._searching:
                has_lcd = self._settings.display is not None
                self._found = await search_exposures(camera, recipe, self._calibration, has_lcd)
                self._searching = False
                continue
            if (asked_s := self._loop.time()) >= locate_s:
                standpoint = await find_standpoint(camera, recipe, self._calibration)
                # An axis that is slow to answer is asked the less often.
                locate_s = asked_s + max(_LOCATE_PERIOD_S, 10 * (self._loop.time() - asked_s))
            frame = await camera.take(look.lighting.shot())
            number = self._picture.number + 1 if self._picture else 1
            focus_mm = self._settings.workspace.focus_mm
            self._picture = await asyncio.to_thread(
                _picture_of, frame, number, look, standpoint, focus_mm
            )


def _picture_of(
    frame: Frame, number: int, look: Look, standpoint: Standpoint, focus_mm: float
) -> LivePicture:
    height, width = frame.pixels.shape[:2]
    rows, columns = window = live_picture.spot_window(frame.pixels.shape, look.spot)
    side_px, part, warning = rows.stop - rows.start, standpoint.part, None
    if part and part.distance_mm and abs(part.distance_mm / focus_mm - 1) > _OFF_FOCUS:
        warning = (
            f"The part is {part.distance_mm:.0f} mm away, but the lens must be sharp at"
            f" {focus_mm:g} mm. Focus at a view, or on print held at that distance"
        )
    return LivePicture(
        number=number,
        look=look,
        jpeg=b64encode(live_picture.picture_jpeg(frame)).decode(),
        marks_png=b64encode(live_picture.marks_png(frame, part)).decode(),
        levels=live_picture.levels_of(frame, part),
        sharpness=live_picture.sharpness(frame, window),
        spot_box=(columns.start / width, rows.start / height, side_px / width, side_px / height),
        place=standpoint.in_words,
        focus_warning=warning,
    )

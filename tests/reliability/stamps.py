"""Frames that spell out what was truly before the camera, and models that read them."""

import asyncio
import json
from dataclasses import dataclass
from operator import attrgetter

import numpy as np

from cell.inspection.capture import CannotInspect
from cell.inspection.judgement import Finding, Judgement, Suspicion, Verdict
from drivers.camera.interface import Frame, PixelFormat
from drivers.device import DeviceError
from drivers.display.patterns import WHITE


@dataclass(frozen=True)
class Piece:
    """Stands in for a simulated part."""

    code: str
    flaws: tuple[str | None, ...] = (None, None)
    """For each side, the verdict that its flaw deserves."""
    only_at_table_deg: int | None = None
    """Where the table must stand for a flaw to show, if that matters."""

    def flaw_at(self, side, table_deg):
        return self.flaws[side] if self.only_at_table_deg in (None, round(table_deg)) else None


class Stamper:
    """In place of the simulator's renderer."""

    def __init__(self, *_):
        pass

    def develop(self, subject, exposure):
        if exposure.pattern != WHITE and not any(map(round, exposure.joints_deg)):
            # The lamp check, at the load pose, reads brightness.
            return Frame(np.full((5, 32), 60 * len(exposure.lamps), np.uint8), PixelFormat.MONO8, 0)
        piece = subject.part
        stamp = {
            "code": piece and piece.code,
            "side": subject.side,
            "flaw": piece and piece.flaw_at(subject.side, exposure.table_deg),
            "spoilt": sorted(subject.faults & {"capped_lens", "lens_dirt"}),
            "pose": [round(angle) for angle in (*exposure.joints_deg[:2], exposure.table_deg)],
            "light": [exposure.pattern == WHITE, sorted(exposure.lamps)],
        }
        pixels = np.frombuffer(json.dumps(stamp).encode().ljust(160), np.uint8)
        return Frame(pixels.reshape(5, 32), PixelFormat.MONO8, 0)


def stamp_of(frame):
    return json.loads(frame.pixels.tobytes())


class StampInspector:
    """Blind to a wrong side, pose or light and to a missing view, so that the witness sees them.

    Like the real one, it tells of a face's defects only once it has all the face's views.
    """

    def __init__(self):
        self.defects, self._seen, self._views, self._dirty = (), (), 0, False

    def add(self, capture):
        stamp = stamp_of(next(iter(capture.frames.values())))
        if stamp["code"] is None:
            raise CannotInspect("part_missing", "The fixture is empty", "Load a part")
        if "capped_lens" in stamp["spoilt"]:
            raise CannotInspect("dark", "The frame is dark", "Check the lens cap")
        self._dirty |= bool(stamp["spoilt"])
        self._views += capture.view is not None
        if capture.view and stamp["flaw"] and capture.side not in [d.face for d in self._seen]:
            place, verdict = (1.0, 2.0, 7.0, "mm", None, None), Verdict(stamp["flaw"])
            self._seen += (Finding(capture.side, "scratch", 1.0, *place, "white", verdict, ""),)
        if capture.view == f"{capture.side}-b":
            self.defects = self._seen
        return self.defects

    def suspicion(self):
        return Suspicion(self._seen)

    def finish(self):
        if self._dirty:
            raise CannotInspect("model_failed", "Nothing could be made out", "Clean the lens")
        verdicts = [Verdict.OK, *(defect.verdict for defect in self._seen)]
        verdict = Verdict.NOK if Verdict.NOK in verdicts else verdicts[-1]
        reason = f"Judged {self._views} views"
        return Judgement(verdict, reason, 0, self._seen, (), {}, {}, {"front": b"jpeg"})


class StampInspectors:
    """In place of what the inference process serves."""

    def __init__(self, *_):
        self.part = None

    def begin(self, _recipe):
        self.part = StampInspector()


class InProcess:
    """In place of a ChildProcess, for virtual time."""

    def __init__(self, name, factory, *arguments, call_s=0):
        self._name, self._recipe, self.call_s = name, (factory, arguments), call_s
        self._served = None

    @property
    def running(self):
        return self._served is not None

    async def start(self, _timeout_s):
        factory, arguments = self._recipe
        self._served = self._served or factory(*arguments)

    async def call(self, method, *arguments, timeout_s):
        if self.call_s:
            await asyncio.sleep(self.call_s)
        if not self.running:
            raise DeviceError(self._name, "its process is not running", "Press reset")
        return attrgetter(method)(self._served)(*arguments)

    async def close(self):
        self.die()

    def die(self):
        self._served = None

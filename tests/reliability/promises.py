"""The six promises, checked as the daemon acts and again at the end, from outside the daemon."""

import asyncio
import math

from cell.control.state_machine import AT_REST, HALTED, State
from cell.inspection.judgement import Verdict
from cell.records.reader import Search
from cell.records.replay import StoredInspection
from cell.records.verification import database_problems, inspection_problems, setup_problems
from drivers.display.patterns import WHITE
from tests.reliability.stamps import StampInspector, stamp_of
from tests.support.witness import LAMPS, Witness

REACTION_S = 0.6
"""A period of the panel's polling, and its deadline."""
_EVERY_FRAME = "1: an OK rests on every frame, rightly taken"
_SETTING_OFF = {State.CLEARING, State.RESETTING, State.STARTING, State.UNHOLDING}


def now_s():
    return asyncio.get_running_loop().time()


def promises_of_records(stored, shown, accepted):
    """Each promise and whether it holds, given the verdicts `shown` and the MES's telegrams."""
    yield "2: every started part has its outcome", not stored.unfinished()
    problems, unseen = [*database_problems(stored), *setup_problems(stored)], dict(shown)
    with stored.database.reading() as sql:
        query = "SELECT sequence FROM outbox WHERE destination != 'mqtt' ORDER BY 1"
        owed = [sequence for (sequence,) in sql.execute(query)]
    yield "3: every message arrives, under its own ID", owed == sorted(accepted)
    delivered = set(accepted.values())
    for record in stored.search(Search()):
        verdict = record.verdict
        yield "2: an announced verdict stands", unseen.pop(record.id, verdict) == verdict
        content = (record.uid, record.part_id, "1" if verdict is Verdict.OK else "2")
        yield "3: every outcome reaches the MES", content in delivered
        yield "6: a simulated result is marked", record.simulated
        problems += (damage := inspection_problems(stored, record.id))
        if not (damage or record.frames_removed_at):
            replayed = StoredInspection.load(stored, record).replay(lambda _: StampInspector())
            yield "5: a verdict can be replayed", replayed.outcome == record.outcome
    yield "2: no announced verdict is lost", not unseen
    yield "5: what a record refers to is kept", not problems


class Promises(Witness):
    """Adds to the witness's checks on motion and lamps. It reads only what is committed."""

    def __init__(self, cell, recipe, recovery_speed_deg_s):
        super().__init__(cell, None, recovery_speed_deg_s)
        self.recipe = recipe
        self.shown = {}
        """Each verdict that was announced, by inspection."""
        self.suspects = set()
        """Parts of which the cell has taken a usable view that shows a flaw."""
        self._turned_with_defect = set()
        self.destinations = 1
        self._telegrams = {}
        self._halts_s, self._reset_s = [], -math.inf
        self._tapped_s = dict.fromkeys(("reset", "start", "stop"), -math.inf)

    def attend(self, sequencer):
        super().attend(sequencer)
        self._state = State.CLEARING
        sequencer.status.subscribe_to_records(self._check_announcement)

    def forget(self):
        """So that a soak measures the daemon's memory, and not the witness's."""
        for notes in (self.shown, self.suspects, self._turned_with_defect, self._telegrams):
            notes.clear()

    def note_halt(self):
        """Someone has asked for a stop, whether or not the daemon hears of it."""
        self._halts_s = [*self._halts_s[-3:], now_s()]

    def note_frames(self, frames):
        """Of one position, as soon as they are all taken."""
        if any(map(round, self.exposures[-1].joints_deg)):
            stamps = [stamp_of(frame) for frame in frames.values()]
            if all(stamp["flaw"] and "capped_lens" not in stamp["spoilt"] for stamp in stamps):
                self.suspects.add(self.status.part.part_id)

    def tap(self, button):
        super().tap(button)
        self._tapped_s[button] = now_s()
        if button == "stop":
            self.note_halt()
        elif button == "reset":
            self._note_reset()

    def check_stillness(self):
        was_reset = self._reset_s >= self._halts_s[-1] or self._reset_s > now_s() - 2 * REACTION_S
        self._require(was_reset or not self.cell.moving, "4: a stop brings the axes to rest")

    def check_exposures(self):
        self._require(not any(e.moving for e in self.exposures), "4: no exposure during motion")

    def check_commit(self):
        """Of the latest outcome, since each commit is checked."""
        if self.stored:
            with self.stored.database.reading() as sql:
                latest = sql.execute(
                    "SELECT (SELECT count(*) FROM outbox WHERE inspection_id = o.inspection_id) "
                    "FROM outcomes o ORDER BY inspection_id DESC LIMIT 1"
                ).fetchone()
            whole = latest is None or latest[0] >= self.destinations
            self._require(whole, "3: an outcome commits with its messages")

    def check_telegram(self, event_id, content):
        uid, part_id, result = content
        records = [r for r in self.stored.search(Search(part_id)) if r.uid == uid]
        self._require(records, "2: durable before the MES has it")
        released = all(record.verdict is Verdict.OK for record in records)
        self._require(released or result != "1", "1: only an OK passes at the MES")
        # After a crash, the MES may be the only one to hear of a verdict.
        for record in records:
            if released and record.id not in self.shown and not record.frames_removed_at:
                self._require(self._is_sound(record), _EVERY_FRAME)
        self._require(self._telegrams.setdefault(event_id, content) == content, "3: one ID")

    def check_at_end(self, mes):
        """Once the faults have ended, and the outbox has had its time."""
        for promise, holds in promises_of_records(self.stored, self.shown, mes.accepted):
            self._require(holds, promise)
        kept = {record.part_id for record in self.stored.search(Search()) if record.outcome.defects}
        self._require(self._turned_with_defect <= kept, "2: an ERROR keeps a judged side's defects")

    def _check_status(self, status):
        super()._check_status(status)
        fault = status.machine.fault
        self._require(not fault or fault.code != "internal", "every fault has a name")
        before, self._state = self._state, status.machine.state
        if before in AT_REST and self._state in _SETTING_OFF:
            self._check_setting_off("reset" if before in HALTED else "start")
        # Once the cell has asked for the second side, what it found on the first must last.
        piece = self.cell.part
        if status.machine.state is State.HOLDING and piece and piece.flaws[0]:
            self._turned_with_defect.add(status.part.part_id)

    def _note_reset(self):
        self._reset_s = now_s()

    def _check_setting_off(self, button):
        fresh = now_s() - self._tapped_s[button] <= REACTION_S
        self._require(fresh, "4: each step takes a fresh press")

    def _check_announcement(self, record):
        self._require(record.id not in self.shown, "2: one outcome for each part")
        self.shown[record.id] = record.verdict
        record = self.stored.get(record.id) or record
        if record.verdict is Verdict.OK:
            self._require(record.part_id not in self.suspects, "1: a retest clears no defect")
            self._require(record.frames_removed_at or self._is_sound(record), _EVERY_FRAME)

    def _is_sound(self, record):
        recipe, due = self.recipe, []
        for number, side in enumerate(recipe.sides):
            positions = [(recipe.load_pose, recipe.placement.light.shots())]
            for at, shots in [*positions, *((view, recipe.shots(view)) for view in side.views)]:
                scene = {"code": record.part_id, "side": number, "flaw": None, "spoilt": []}
                scene["pose"] = [*at.joints_deg[:2], at.table_deg]
                due += [scene | {"light": [s.pattern == WHITE, sorted(s.lamps)]} for s in shots]
        captures = StoredInspection.load(self.stored, record).captures()
        taken = [stamp_of(frame) for capture in captures for frame in capture.frames.values()]
        views = sum(len(side.views) for side in recipe.sides)
        return taken == due and record.outcome.reason == f"Judged {views} views"

    def _check_move(self, *move):
        super()._check_move(*move)
        heard_s = [halt_s for halt_s in self._halts_s if halt_s < now_s() - REACTION_S]
        self._require(self._reset_s >= max(heard_s, default=0), "4: a stop holds until a reset")

    def _check_outputs(self, outputs):
        super()._check_outputs(outputs)
        if outputs.green and self.cell.part:
            latest = next(self.stored.search(Search(), newest_first=True, limit=1), None)
            own = latest and latest.part_id == self.cell.part.code
            self._require(own, "1: green shows only over the part that passed")

    def _lamps_for(self, record):
        return super()._lamps_for(record) + [LAMPS[Verdict.NOK]] * self._was_rejected(record)

    def _was_rejected(self, record):
        return any(attempt.review for attempt in self.stored.search(Search(record.part_id)))

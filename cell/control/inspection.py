"""One part, from its durable start to its durable outcome."""

import asyncio
from collections import deque
from collections.abc import Mapping
from contextlib import AbstractAsyncContextManager, suppress
from dataclasses import dataclass, replace
from typing import Any, Protocol

import structlog

from cell.configuration.recipe import RecipeSide, RecipeView
from cell.configuration.settings import Settings
from cell.control.deadlines import deadline, faults_of
from cell.control.faults import Fault
from cell.control.imaging import Imaging
from cell.control.lamp_check import LampLevel, check_lamps, check_lamps_again
from cell.control.motion import Motion
from cell.control.policy import Policy
from cell.control.status import PartProgress, StatusFeed
from cell.control.storage import Storage
from cell.inspection.capture import CannotInspect, Capture
from cell.inspection.judgement import Finding, Judgement, Suspicion, Verdict
from cell.records.errors import StorageError
from cell.records.purpose import Purpose
from cell.records.record import Record
from cell.records.store import Started
from drivers.device import DeviceError, Provenance
from drivers.display.patterns import Pattern

log = structlog.get_logger()

KILL_MARGIN_S = 5
"""Inference gets the first chance to end its own process when it is late."""
_NO_PART = Fault("no_part", "The part sensor sees no part", "Load a part, then press start")


class Inference(Protocol):
    """What a part needs of the models. The caller sets the deadlines."""

    @property
    def running(self) -> bool: ...

    async def start(self) -> None:
        """Load the models, unless they are running."""

    async def begin(self, recipe: str) -> None:
        """Forget any earlier part."""

    async def add(self, capture: Capture) -> tuple[Finding, ...]:
        """The defects on the faces judged so far. Raises CannotInspect, like `finish`."""

    async def finish(self) -> Judgement: ...

    async def suspicion(self) -> Suspicion:
        """For a part that gets no judgement: what its views showed, on unfinished faces too."""

    async def close(self) -> None: ...


@dataclass
class Workplace:
    settings: Settings
    motion: Motion
    imaging: Imaging
    inference: Inference
    """Replaced, between two parts, when another bundle is activated."""
    storages: Mapping[Purpose, Storage]
    feed: StatusFeed
    policy: Policy


class Inspection:
    def __init__(self, workplace: Workplace, recipe: str, source: str | None) -> None:
        """Starts the record, in a task that outlives a stop, so that no part goes unanswered."""
        self._at = workplace
        self._batch = batch = workplace.policy.schedule.batch
        self.purpose = batch.purpose if batch else workplace.policy.purpose
        self._storage = storage = workplace.storages[self.purpose]
        # Its frames are taken by the very recipe that is stored with it, and that judges them.
        self.recipe = storage.setups[recipe].recipe
        self._started_s = asyncio.get_running_loop().time()
        self._side_index = 0
        self._result: Judgement | CannotInspect | Fault | None = None
        self._found = Suspicion()
        self._has_views = False
        self._waiting: deque[Capture] = deque()
        """Taken, but not yet handed to storage and inference."""
        self._handed_over: list[asyncio.Task[None]] = []
        self._inference_failed = False
        self._last_look: asyncio.Task[None] | None = None
        self._interruption: Fault | None = None
        self._lamps_before: list[LampLevel] = []
        status = workplace.feed.current
        assert status.provenance is not None
        self._beginning = asyncio.create_task(
            storage.call(
                storage.store.begin,
                storage.setups[recipe],
                part_id=(batch.wanted if batch else None) or status.scanned,
                provenance=status.provenance,
                devices=status.devices,
                destinations=storage.destinations(status.provenance),
                source=batch.name if batch else source,
            )
        )

    @property
    def side(self) -> RecipeSide:
        return self.recipe.sides[self._side_index]

    async def begin(self) -> None:
        async with self._storage_deadline("record the start"):
            await asyncio.wait([self._beginning])
            started = self._beginning.result()
        views = sum(len(side.views) for side in self.recipe.sides)
        self._at.feed.update(part=PartProgress(started.part_id, views))
        async with deadline("inference", "take a new part", self._inference_timeout_s):
            await self._at.inference.begin(self.recipe.name)

    async def locate(self, part_present: bool | None) -> None:
        """Judge the loading of this side. Nothing moves if it is wrong."""
        if self._at.settings.taught_arm:
            # Only here, after a start. Later, it would resume once someone cleared a stop.
            await self._at.motion.enable()
        await self._at.motion.confirm_at(self.recipe.load_pose)
        if part_present is False:
            self._result = _NO_PART
        elif self.side.has_geometry and await self._capture(None, None):
            await self._process_next()
        # Photographs from files were lit when they were taken.
        if self._at.feed.current.devices["camera"].provenance is not Provenance.REPLAYED:
            await self._check_lamps()

    async def _check_lamps(self) -> None:
        await self._at.motion.confirm_ready()
        self._lamps_before = await check_lamps(self._at.imaging, self.recipe)
        await self._at.motion.confirm_ready()
        # Only a part that was found in its place leaves the frame's border to its surroundings.
        history = self._at.policy.lamp_history
        if history and self.side.has_geometry and self._result is None:
            await history.require_undimmed(self.recipe, self._lamps_before)

    async def inspect_side(self) -> bool:
        """Go round this side's path. Returns whether another side follows."""
        if self._result is not None:
            return False
        # True for each capture that waits, and False after the last. When full, it holds the axes.
        more: asyncio.Queue[bool] = asyncio.Queue(self._at.settings.inference.queued_views)
        paths, speed_fraction = self._at.policy.proven_paths, 1.0
        has_axes = bool(self._at.settings.arm or self._at.settings.turntable)
        is_new = has_axes and paths is not None and not paths.holds(self.recipe, self.side)
        if is_new and (speed_fraction := self._at.settings.first_run.speed_fraction) < 1:
            log.warning("new_path_run_slowly", recipe=self.recipe.name, side=self.side.name)
        async with asyncio.TaskGroup() as group:
            group.create_task(self._process_all(more))
            group.create_task(self._travel(more, speed_fraction))
        await self._at.motion.confirm_at(self.recipe.load_pose)
        if paths and is_new:
            async with self._storage_deadline("note the path"):
                await paths.add(self.recipe, self.side)
        if self._lamps_before and isinstance(self._result, Judgement | None):
            await self._at.motion.confirm_ready()
            await check_lamps_again(self._at.imaging, self.recipe, self._lamps_before)
            await self._at.motion.confirm_ready()
        if self._result is not None:
            return False
        self._side_index += 1
        self._report(next_instruction=self.side.instruction)
        return True

    def interrupt(self, cause: Fault) -> None:
        """The outcome is ERROR for the first such cause, unless it is already stored."""
        self._interruption = self._interruption or cause

    async def conclude(self) -> Record | None:
        """Store the outcome; safe to repeat. None if the start was never recorded.

        Call it only once the axes have stopped, since an ERROR has views left to judge.
        """
        async with self._storage_deadline("record the start"):
            await asyncio.wait([self._beginning])
        if self._beginning.exception():
            return None
        self._last_look = self._last_look or asyncio.create_task(self._judge_what_is_left())
        await asyncio.shield(self._last_look)
        storage, result = self._storage, self._interruption or self._result
        assert result is not None
        async with self._storage_deadline("store the outcome"):
            if isinstance(result, Fault):
                record = await storage.call(
                    storage.store.abort, self._started, result.code, str(result), self._elapsed_s
                )
            else:
                record = await self._store_result(result)
            if self._batch:
                self._batch.take(record)
                await self._at.policy.schedule.after_run()
        return record

    async def _travel(self, more: asyncio.Queue[bool], speed_fraction: float) -> None:
        """After an unusable view the axes still follow the path home, but expose no more."""
        motion = self._at.motion
        if self._at.settings.steered_arm:
            await motion.enable()  # Opening the door for loading ends the arm's program.
        for view in self.side.views:
            first = self.recipe.shots(view)[0].pattern
            async with asyncio.TaskGroup() as group:
                group.create_task(self._at.imaging.show(first))
                for position in (*view.via, view):
                    await motion.move_to(position, speed_fraction)
                if self._result is None:
                    await motion.settle()
            if self._result is None and await self._capture(view, first):
                await more.put(True)
                self._report(captured=self._progress.captured + 1)
        await more.put(False)
        for position in (*self.side.return_via, self.recipe.load_pose):
            await motion.move_to(position, speed_fraction)

    async def _capture(self, view: RecipeView | None, shown: Pattern | None) -> bool:
        """Returns whether a capture has joined those that wait."""
        shots = self.recipe.shots(view) if view else self.recipe.placement.light.shots()
        states = await self._at.motion.confirm_at(view or self.recipe.load_pose)
        try:
            frames = await self._at.imaging.expose(shots, shown)
        except CannotInspect as error:
            self._result = self._result or faults_of(error)[0]
            return False
        capture = Capture(
            self.side.name,
            view.name if view else None,
            frames,
            states.arm.base_from_flange if states.arm else None,
            states.table.angle_deg if states.table else None,
        )
        # Before the last check, so that a stop during it does not lose what the frames show.
        self._waiting.append(capture)
        self._has_views |= view is not None
        await self._at.motion.confirm_unmoved(states)
        return True

    async def _process_all(self, more: asyncio.Queue[bool]) -> None:
        while await more.get():
            await self._process_next()
            self._report(inspected=self._progress.inspected + 1)
        if self._result is None and self._side_index == len(self.recipe.sides) - 1:
            try:
                async with deadline("inference", "give a verdict", self._inference_timeout_s):
                    self._result = await self._at.inference.finish()
                self._found = Suspicion.of(self._result)
            except CannotInspect as error:
                self._result = error
        if isinstance(self._result, Judgement) and self._interruption is None:
            await self._store_early(self._result)

    async def _store_early(self, judgement: Judgement) -> None:
        """The way home cannot change what the frames showed, so a stop on it leaves the verdict."""
        if self._lamps_before and judgement.verdict is not Verdict.NOK:
            return  # It might release the part, and the lamps have yet to be checked again.
        # If the disk fails, `conclude` tries again and reports it, with the cell parked.
        with suppress(StorageError, DeviceError):
            async with self._storage_deadline("store it early"):
                await self._store_result(judgement)
            self._report(judged=True)

    async def _store_result(self, result: Judgement | CannotInspect) -> Record:
        """A part's first outcome stands, and is returned again."""
        storage = self._storage
        return await storage.call(storage.store.finish, self._started, result, self._elapsed_s)

    async def _process_next(self) -> None:
        self._hand_over_next()
        await asyncio.gather(*map(asyncio.shield, self._handed_over))

    def _hand_over_next(self) -> None:
        """In tasks that outlive a stop, so that each capture is stored and judged exactly once."""
        capture = self._waiting.popleft()
        self._handed_over = [asyncio.create_task(self._store(capture))]
        if not self._inference_failed:
            self._handed_over.append(asyncio.create_task(self._infer(capture)))

    async def _judge_what_is_left(self) -> None:
        """Whatever the frames show must hold a retest. No failure here may cost the outcome."""
        await self._await_handed_over()
        while self._waiting:
            self._hand_over_next()
            await self._await_handed_over()
        if isinstance(self._result, Judgement) or not self._has_views:
            return
        if not self._inference_failed:
            try:
                async with deadline("inference", "judge the views", self._inference_timeout_s):
                    self._found = await self._at.inference.suspicion()
                return
            except Exception as error:
                _log_failure(error)
                self.interrupt(faults_of(error)[0])
        self._found = replace(self._found, unjudged=True)

    async def _await_handed_over(self) -> None:
        for error in await asyncio.gather(*self._handed_over, return_exceptions=True):
            if error:
                _log_failure(error)

    async def _store(self, capture: Capture) -> None:
        async with self._storage_deadline("store a view"):
            await self._storage.call(self._storage.store.add_capture, self._started, capture)

    async def _infer(self, capture: Capture) -> None:
        try:
            async with deadline("inference", "inspect a view", self._inference_timeout_s):
                defects = await self._at.inference.add(capture)
        except CannotInspect as error:
            self._result = self._result or error
            defects = () if error.blames_optics else self._found.defects
        except DeviceError:
            self._inference_failed = True
            raise
        if defects != self._found.defects:
            self._found = Suspicion(defects)
            async with self._storage_deadline("store defects"):
                await self._storage.call(self._storage.store.note_defects, self._started)

    def _storage_deadline(self, action: str) -> AbstractAsyncContextManager[None]:
        return deadline("storage", action, self._at.settings.storage.timeout_s)

    @property
    def _started(self) -> Started:
        """With what has been found so far, which an ERROR keeps."""
        return replace(self._beginning.result(), found=self._found)

    @property
    def _elapsed_s(self) -> float:
        return asyncio.get_running_loop().time() - self._started_s

    @property
    def _inference_timeout_s(self) -> float:
        return self._at.settings.inference.timeout_s + KILL_MARGIN_S

    @property
    def _progress(self) -> PartProgress:
        progress = self._at.feed.current.part
        assert progress is not None
        return progress

    def _report(self, **changes: Any) -> None:
        self._at.feed.update(part=replace(self._progress, **changes))


def _log_failure(error: BaseException) -> None:
    for fault in faults_of(error):
        log.error("fault_while_concluding", **vars(fault))

"""Goes round a tour's stations in an attended session, and exposes a target well."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from cell.commissioning.calibration.boards import CharucoFinder
from cell.commissioning.calibration.errors import BoardNotSeenError, CalibrationError
from cell.commissioning.calibration.sightings import Sighting, mount_from_base, sight
from cell.commissioning.calibration.tour import Aim, TaughtStations, plan_tour
from cell.configuration.calibration import Board, Calibration
from cell.configuration.documents import Document
from cell.configuration.lights import Shot
from cell.configuration.needs import beyond_limits
from cell.configuration.problems import ConfigError
from cell.configuration.recipe import Position
from cell.configuration.settings import Settings
from cell.control.attended import AttendedSession
from cell.control.motion import AxisStates
from cell.inspection.pixels import Bytes, to_grey, to_rgb
from cell.reports.criteria import Progress
from drivers.display.patterns import BLACK, WHITE

_EXPOSURE_RANGE_US = (20, 250_000)
_BRIGHTEST_LEVELS = (130, 235)
_BRIGHTEST_AIM = 190
_EXPOSURE_TRIES = 8
_MOST_MISSES_IN_A_ROW = 3


@dataclass(frozen=True)
class TourOptions:
    distance_mm: float = 260
    taught: Sequence[Position] = ()
    """Take the place of planned stations."""
    lamps: Sequence[str] = ()
    """For the target. By default the LCD lights it or, without one, every lamp."""


def read_stations(path: Path, settings: Settings) -> tuple[Position, ...]:
    document = Document(path)
    stations = document.validate(TaughtStations).stations
    problems = []
    for index, station in enumerate(stations):
        found = list(beyond_limits(station, settings))
        for key, axis in (("joints_deg", "arm"), ("table_deg", "turntable")):
            if getattr(station, key) is not None and getattr(settings, axis) is None:
                found.append((key, f"the cell has no {axis}"))
        problems += [document.problem(("stations", index, key), text) for key, text in found]
    if problems:
        raise ConfigError(*problems)
    return stations


class Tour:
    def __init__(
        self,
        session: AttendedSession,
        calibration: Calibration,
        options: TourOptions,
        progress: Progress,
    ) -> None:
        self.session, self.calibration, self.progress = session, calibration, progress
        self._options, self.taught = options, options.taught
        self._way_back: list[Position] = []
        self.exposure_us = 10_000.0
        if calibration.camera.mount == "flange" and session.devices.arm is None:
            raise CalibrationError(
                "The calibration mounts the camera on an arm, but the cell has none. Write"
                " `mount: base`"
            )

    @asynccontextmanager
    async def under_way(
        self, instruction: str, aims: Sequence[Aim], height_mm: float
    ) -> AsyncIterator[Sequence[Position]]:
        """Gives the stations to `visit`. Returns to the start afterwards, unless stopped."""
        session, options = self.session, self._options
        start = await session.position()
        stations = options.taught or plan_tour(
            start, aims, self.calibration, session.settings, height_mm, options.distance_mm
        )
        failure = None
        async with session.confirmed(
            f"{instruction} {_warning(start, stations, session.settings)}"
        ):
            if start.arm:
                # The tour was planned from there, and the pendant may have been used since.
                await session.confirm_at(Position(joints_deg=start.arm.joints_deg))
            await session.home_table_if_lost()
            self._way_back = [(await session.position()).station]
            try:
                yield stations
            except CalibrationError as error:
                failure = error
            self.progress("Returning to the start")
            for station in reversed(self._way_back):
                await session.move_to(station)
        if failure:
            raise failure

    async def visit(self, station: Position) -> None:
        await self.session.move_to(station)
        if self._options.taught:
            # Only the moves between neighbours are known to be clear.
            self._way_back.append(station)

    async def sight_board(self, stations: Sequence[Position], board: Board) -> list[Sighting]:
        finder, sightings, misses = CharucoFinder(board), [], 0
        for number, station in enumerate(stations, 1):
            await self.visit(station)
            grey, position = await self.expose_well(self._board_light())
            sighting = sight(f"view {number}", grey, finder)
            found = f"{len(sighting.corners.pixels)} corners" if sighting else "no board, left out"
            self.progress(f"{number}/{len(stations)}: {found}")
            misses = 0 if sighting else misses + 1
            if misses == min(_MOST_MISSES_IN_A_ROW, len(stations)):
                raise BoardNotSeenError(
                    f"The camera does not see a {finder.description}. Check that it lies in the"
                    " middle of the table, and the focus, the light and the nominal poses"
                )
            if sighting:
                arm, table = position.arm, position.table
                flange = arm.base_from_flange if arm else None
                link = mount_from_base(self.calibration.camera.mount, flange)
                table_deg = table.angle_deg if table else 0
                sightings.append(replace(sighting, mount_from_carrier=link, table_deg=table_deg))
        return sightings

    async def expose_well(self, shot: Shot) -> tuple[Bytes, AxisStates]:
        """Adjusts `exposure_us` until the highlights are bright and not clipped."""
        for _ in range(_EXPOSURE_TRIES):
            frames, position = await self.session.expose(
                [replace(shot, exposure_us=self.exposure_us)]
            )
            frame = frames[shot.name]
            brightest = float(np.quantile(frame.pixels[::3, ::3], 0.97))
            if _BRIGHTEST_LEVELS[0] <= brightest <= _BRIGHTEST_LEVELS[1]:
                return to_grey(to_rgb(frame)), position
            factor = 0.4 if brightest >= 254 else _BRIGHTEST_AIM / max(brightest, 10)
            self.exposure_us = float(np.clip(self.exposure_us * factor, *_EXPOSURE_RANGE_US))
        raise CalibrationError(
            f"The image stays too {'bright' if brightest > _BRIGHTEST_AIM else 'dark'}."
            " Check the lens cap, the aperture and the light"
        )

    def _board_light(self) -> Shot:
        settings, lamps = self.session.settings, self._options.lamps
        if not lamps and settings.display is None and settings.panel:
            lamps = settings.panel.lamps
        return Shot("board", BLACK if lamps else WHITE, frozenset(lamps), self.exposure_us)


def _warning(start: AxisStates, stations: Sequence[Position], settings: Settings) -> str:
    moves = []
    poses = [station.joints_deg for station in stations if station.joints_deg]
    if start.arm and poses:
        swing_deg = np.abs(np.subtract(poses, start.arm.joints_deg)).max()
        moves.append(
            f"the arm will visit {len(poses)} poses, turning joints by up to {swing_deg:.0f}°"
        )
    if start.table and not start.table.homed:
        moves.append("the table will home and turn")
    elif start.table and {s.table_deg for s in stations} - {None, start.table.angle_deg}:
        moves.append("the table will turn")
    if not moves:
        return "Nothing will move."
    speed = f"{settings.recovery.speed_fraction:.0%} speed"
    return f"Clear everything else away: at {speed}, {', and '.join(moves)}."

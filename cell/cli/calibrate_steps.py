"""What the `cell calibrate` commands share: reading their options, and reporting."""

import math
import re
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import TypeVar

import numpy as np
from pydantic import ValidationError

from cell.cli.attending import attend
from cell.cli.output import print_json, refuse, refusing, tell
from cell.cli.verdict_text import printable
from cell.commissioning.calibration import revisions
from cell.commissioning.calibration.boards import (
    CharucoFinder,
    ChessboardFinder,
    Finder,
    dictionary_of,
)
from cell.commissioning.calibration.capture import Tour, TourOptions, read_stations
from cell.commissioning.calibration.errors import CalibrationError
from cell.configuration.calibration import Board, Calibration, CameraCalibration, Step
from cell.configuration.documents import load_document
from cell.configuration.problems import ConfigError
from cell.configuration.settings import Settings
from cell.daemon.device_factory import DeviceSet
from cell.geometry.camera import Lens
from cell.inspection import pixels
from cell.reports.contact_sheet import save_picture
from cell.reports.criteria import Report
from drivers.camera.replay import list_photographs
from drivers.device import DeviceError
from drivers.sim import targets
from drivers.sim.parts import Part

Result = TypeVar("Result")

_SIZE = re.compile(r"\s*([0-9]{1,3})\s*[xX×*,]\s*([0-9]{1,3})\s*")


@contextmanager
def refusing_bad_input() -> Iterator[None]:
    with refusing(ConfigError, DeviceError):
        try:
            yield
        except CalibrationError as error:
            refuse(printable(str(error)))
        except ValidationError as error:
            found = (
                f"{'.'.join(map(str, e['loc'])) or 'board'}: {e['msg']}" for e in error.errors()
            )
            refuse("; ".join(found))
        except OSError as error:
            refuse(printable(f"{error.filename}: {error.strerror}"))


def progress(line: str) -> None:
    tell(printable(line))


def require_positive(**options: float) -> None:
    for name, value in options.items():
        if not 0 < value < 1e4:
            refuse(f"--{name.replace('_', '-')} must lie between 0 and 10000, but is {value:g}")


def board_of(
    size: str | None, square_mm: float | None, marker_mm: float | None, dictionary: str | None
) -> Board:
    if size and _size(size) != (Board().columns, Board().rows) and not (square_mm and marker_mm):
        refuse("give this board's --square-mm and --marker-mm too")
    columns, rows = _size(size) if size else (None, None)
    given = {"columns": columns, "rows": rows, "square_mm": square_mm, "marker_mm": marker_mm}
    fields = given | {"dictionary": dictionary}
    board = Board.model_validate({key: value for key, value in fields.items() if value is not None})
    dictionary_of(board)
    return board


def finder_of(
    chessboard: str | None,
    charuco: str | None,
    square_mm: float | None,
    marker_mm: float | None,
    dictionary: str | None,
    posed: bool = False,
) -> Finder:
    """If the board's pose matters, so do its size and which way round it lies."""
    if chessboard is None:
        return CharucoFinder(board_of(charuco, square_mm, marker_mm, dictionary))
    if charuco or marker_mm or dictionary:
        refuse("--chessboard goes with none of --charuco, --marker-mm and --dictionary")
    if square_mm is None and posed:
        refuse("give the chessboard's --square-mm")
    square_mm = Board().square_mm if square_mm is None else square_mm
    require_positive(square_mm=square_mm)
    finder = ChessboardFinder(*_size(chessboard), square_mm)
    if posed and finder.looks_alike_turned:
        refuse("this chessboard looks alike upside down. Use an odd by even one, or ChArUco")
    return finder


def lens_of(file: Path | None, numbers: str | None, size_px: tuple[int, int]) -> Lens | None:
    if file and numbers:
        refuse("give --lens or --intrinsics, not both")
    if file:
        return pixels.lens_of(load_document(file, Calibration).camera)
    if numbers is None:
        return None
    try:
        values = [float(text) for text in re.split(r"[,;\s]+", numbers.strip())]
    except ValueError:
        values = []
    if (
        len(values) not in (4, 6, 8, 9)
        or not all(map(math.isfinite, values))
        or min(values[:4]) < 10
    ):
        refuse("write --intrinsics in pixels as fx,fy,cx,cy, then any of k1,k2,p1,p2,k3 in order")
    return Lens(size_px, np.pad(values, (0, 9 - len(values))))


def photographs(folder: Path, picture: Path) -> list[Path]:
    """An earlier run's picture may lie among them."""
    files = list_photographs([folder])
    return [
        f for f in files if f.resolve() != picture.resolve() and not f.match("calibration-*.png")
    ]


def to_be_revised(file: Path | None, serial: str | None) -> Calibration | None:
    if file is None:
        if serial:
            refuse("--serial is recorded only with --save")
        return None
    if not serial:
        refuse("--save needs the camera's --serial, as `cell check` shows it")
    calibration = revisions.open_to_revise(file)
    camera = CameraCalibration(**dict(calibration.camera) | {"serial": serial})
    measured = calibration.measured if camera == calibration.camera else {}
    return calibration.model_copy(update={"camera": camera, "measured": measured})


class Site:
    """A cell and its calibration. Recipes and models are not read, as there may be none yet."""

    def __init__(
        self,
        config: Path,
        overrides: Sequence[str] | None,
        distance_mm: float,
        stations: Path | None,
        lamps: Sequence[str] | None = None,
        any_camera: bool = False,
    ) -> None:
        require_positive(distance_mm=distance_mm)
        settings = load_document(config, Settings, overrides or ())
        if settings.calibration is None:
            refuse(f"{config} names no `calibration`. Start one from the cell's drawings")
        if unknown := set(lamps or ()) - set(settings.panel.lamps if settings.panel else ()):
            refuse(f"{printable(min(unknown))} is not among the cell's `panel.lamps`")
        self.file = settings.calibration
        self.calibration = revisions.open_to_revise(self.file)
        taught = read_stations(stations, settings) if stations else ()
        self._options = TourOptions(distance_mm, taught, lamps or ())
        self._rig = DeviceSet(settings, None if any_camera else self.calibration)

    def tour(
        self, board: Board | None, work: Callable[[Tour], Awaitable[Result]], yes: bool
    ) -> Result:
        """Over this board, or over a mirror."""
        if simulation := self._rig.simulation:
            simulation.load_part(_simulated_target(board))
        return attend(
            self._rig,
            lambda session: work(Tour(session, self.calibration, self._options, progress)),
            yes,
        )

    def note_check(self, problems: list[str]) -> None:
        revisions.note_check(self.file, problems, datetime.now().astimezone())
        if problems:
            tell("The daemon will not start until the cell passes this check or is calibrated.")


def judge(step: str, report: Report, picture: Path) -> None:
    """Ends the command unless the step has passed."""
    for criterion in report.criteria:
        progress(f"{'ok' if criterion.met else 'FAIL':5}{criterion}")
    try:
        save_picture(picture, f"cell calibrate {step}", report)
        progress(f"Picture: {picture}")
    except OSError as error:
        progress(f"warning: cannot write {picture} ({error.strerror}). Choose another --picture")
    if not report.passed:
        refuse("\n  ".join(["FAIL", *map(printable, report.problems)]))
    tell("PASS")


def conclude(
    step: Step, report: Report, as_json: bool, file: Path | None, calibration: Calibration | None
) -> None:
    figures = dict(report.figures)
    if file and calibration:
        now = datetime.now().astimezone()
        calibration = revisions.with_measurement(calibration, step, report.figures, now)
        figures["revision"] = revisions.save_revision(file, calibration)
        progress(f"Saved {file} as revision {figures['revision']}")
        if step in ("camera", "hand-eye"):
            tell("Next: cell calibrate cell")
        elif step == "cell" and calibration.display:
            tell("Next: cell calibrate lcd")
    show(figures, as_json)


def show(figures: Mapping[str, float], as_json: bool) -> None:
    if as_json:
        print_json(figures)
    else:
        print("\n".join(f"{name:15}{value:.6g}" for name, value in figures.items()))


def _size(text: str) -> tuple[int, int]:
    match = _SIZE.fullmatch(text)
    if match is None or min(map(int, match.groups())) < 3:
        refuse(f"write a board's size as columns x rows, each at least 3: 18x23, not {text!r}")
    return int(match[1]), int(match[2])


def _simulated_target(board: Board | None) -> Part:
    if board is None:
        return targets.mirror()
    sizes = (board.columns, board.rows, board.square_mm, board.marker_mm)
    return targets.printed_target(targets.Print(*sizes, dictionary_of(board)))

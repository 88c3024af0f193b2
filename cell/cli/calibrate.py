"""`cell calibrate`: its commands and their options."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from cell.cli.options import ConfigOption, JsonOption, SetOption
from cell.cli.output import print_json

calibrate = typer.Typer(
    name="calibrate",
    no_args_is_help=True,
    help="Measure the lens, and where the camera, table and LCD are.",
)


def _option(name: str, metavar: str, text: str) -> typer.models.OptionInfo:
    option: typer.models.OptionInfo = typer.Option(name, metavar=metavar, help=text)
    return option


Folder = Annotated[Path, typer.Argument(metavar="DIR", help="A folder of photographs.")]
Chessboard = Annotated[
    str | None, _option("--chessboard", "CxR", "A chessboard's inner corners, such as 18x23.")
]
Charuco = Annotated[
    str | None, _option("--charuco", "CxR", "A ChArUco board's squares. Default: 17x11.")
]
Square = Annotated[float | None, _option("--square-mm", "MM", "A square's side. Default: 16.")]
Marker = Annotated[float | None, _option("--marker-mm", "MM", "A marker's side. Default: 11.")]
Dictionary = Annotated[
    str | None, _option("--dictionary", "NAME", "The markers. Default: DICT_4X4_250.")
]
MostPixels = Annotated[float, _option("--max-error-px", "PX", "Fail above this RMS error.")]
Picture = Annotated[Path, _option("--picture", "PNG", "Where to save a picture of the result.")]
Save = Annotated[
    Path | None, _option("--save", "FILE", "Save a pass as this calibration file's next revision.")
]
Serial = Annotated[str | None, _option("--serial", "TEXT", "The camera's serial, for --save.")]
Distance = Annotated[float, _option("--distance-mm", "MM", "The camera's working distance.")]
Stations = Annotated[
    Path | None, _option("--stations", "FILE", "Taught poses to visit instead of planned ones.")
]
Lamps = Annotated[
    list[str] | None, _option("--lamp", "NAME", "Light the target with this lamp. Repeatable.")
]
Yes = Annotated[bool, typer.Option("--yes", help="Confirm for a cell that has no real panel.")]
CalibrationFile = Annotated[Path, typer.Argument(metavar="FILE", help="A calibration file.")]


@calibrate.command()
def target(
    out: Annotated[Path, _option("--out", "PDF", "The file to write.")] = Path("target.pdf"),
    paper: Annotated[str, _option("--paper", "SIZE", "a4, letter, a3, tabloid or a2.")] = "a4",
    charuco: Charuco = None,
    square_mm: Square = None,
    marker_mm: Marker = None,
    dictionary: Dictionary = None,
) -> None:
    """Write a ChArUco target to print at true scale."""
    from cell.cli import calibrate_steps as steps
    from cell.commissioning.calibration.printing import write_target

    with steps.refusing_bad_input():
        write_target(steps.board_of(charuco, square_mm, marker_mm, dictionary), paper, out)
    print(f"Wrote {out}. Print it at actual size, and glue it to a flat, stiff plate.")


@calibrate.command()
def camera(
    folder: Folder,
    chessboard: Chessboard = None,
    charuco: Charuco = None,
    square_mm: Square = None,
    marker_mm: Marker = None,
    dictionary: Dictionary = None,
    most_px: MostPixels = 1,
    picture: Picture = Path("calibration-camera.png"),
    save: Save = None,
    serial: Serial = None,
    as_json: JsonOption = False,
) -> None:
    """Solve the lens from photographs of a board."""
    from cell.cli import calibrate_steps as steps
    from cell.commissioning.calibration.lens import calibrate_lens, with_lens
    from cell.commissioning.calibration.sightings import sight_photographs

    with steps.refusing_bad_input():
        steps.require_positive(max_error_px=most_px)
        finder = steps.finder_of(chessboard, charuco, square_mm, marker_mm, dictionary)
        before = steps.to_be_revised(save, serial)
        sightings = sight_photographs(steps.photographs(folder, picture), finder, steps.progress)
        lens, report = calibrate_lens(sightings, most_px)
        steps.judge("camera", report, picture)
        after = before and before.model_copy(update={"camera": with_lens(before.camera, lens)})
        steps.conclude("camera", report, as_json, save, after)


@calibrate.command("hand-eye")
def hand_eye(
    folder: Folder,
    mount: Annotated[
        Literal["flange", "base"],
        typer.Option(
            help="Where the camera is: on the flange, or fixed with the board on the arm."
        ),
    ],
    poses: Annotated[Path | None, _option("--poses", "CSV", "Default: DIR/poses.csv.")] = None,
    lens_file: Annotated[
        Path | None, _option("--lens", "FILE", "Take the lens from this calibration file.")
    ] = None,
    intrinsics: Annotated[
        str | None, _option("--intrinsics", "FX,FY,CX,CY", "The lens; k1,k2,p1,p2,k3 may follow.")
    ] = None,
    chessboard: Chessboard = None,
    charuco: Charuco = None,
    square_mm: Square = None,
    marker_mm: Marker = None,
    dictionary: Dictionary = None,
    most_px: MostPixels = 5,
    picture: Picture = Path("calibration-hand-eye.png"),
    save: Save = None,
    serial: Serial = None,
    as_json: JsonOption = False,
) -> None:
    """Solve the camera's pose from photographs of a board and the arm's pose for each."""
    from cell.cli import calibrate_steps as steps
    from cell.commissioning.calibration.fitting import pose_of
    from cell.commissioning.calibration.hand_eye import calibrate_hand_eye
    from cell.commissioning.calibration.lens import with_lens
    from cell.commissioning.calibration.pose_table import read_poses
    from cell.commissioning.calibration.sightings import sight_photographs

    with steps.refusing_bad_input():
        steps.require_positive(max_error_px=most_px)
        finder = steps.finder_of(chessboard, charuco, square_mm, marker_mm, dictionary, posed=True)
        before = steps.to_be_revised(save, serial)
        files = steps.photographs(folder, picture)
        flanges = read_poses(poses or folder / "poses.csv", files)
        for file in sorted(set(files) - set(flanges)):
            steps.progress(f"{file.name}: no pose, left out")
        sightings = sight_photographs(sorted(flanges), finder, steps.progress)
        lens = steps.lens_of(lens_file, intrinsics, sightings[0].size_px)
        by_name = {file.name: flange for file, flange in flanges.items()}
        chain, report = calibrate_hand_eye(sightings, by_name, mount, lens, most_px)
        steps.judge("hand-eye", report, picture)
        after = None
        if before:
            placed = {"mount": mount, "pose": pose_of(chain.mount_from_camera)}
            found = with_lens(before.camera, chain.lens).model_copy(update=placed)
            kept = before.measured if lens_file == save else {}
            after = before.model_copy(update={"camera": found, "measured": kept})
        steps.conclude("hand-eye", report, as_json, save, after)


@calibrate.command()
def cell(
    config: ConfigOption,
    height_mm: Annotated[
        float, _option("--height-mm", "MM", "Of the target's face above the table top, to 0.1 mm.")
    ],
    charuco: Charuco = None,
    square_mm: Square = None,
    marker_mm: Marker = None,
    dictionary: Dictionary = None,
    distance_mm: Distance = 260,
    stations: Stations = None,
    lamps: Lamps = None,
    most_px: MostPixels = 1,
    picture: Picture = Path("calibration-cell.png"),
    yes: Yes = False,
    overrides: SetOption = None,
    as_json: JsonOption = False,
) -> None:
    """Photograph the target automatically; solve the lens, camera pose and table axis. Moves."""
    from cell.cli import calibrate_steps as steps
    from cell.commissioning.calibration.layout import measure_layout
    from cell.configuration.calibration import Target

    with steps.refusing_bad_input():
        steps.require_positive(max_error_px=most_px)
        board = steps.board_of(charuco, square_mm, marker_mm, dictionary)
        laid = Target(board=board, height_mm=height_mm)
        site = steps.Site(config, overrides, distance_mm, stations, lamps, any_camera=True)
        after, report = site.tour(board, lambda tour: measure_layout(tour, laid, most_px), yes)
        steps.judge("cell", report, picture)
        steps.conclude("cell", report, as_json, site.file, after)
        site.note_check([])


@calibrate.command()
def lcd(
    config: ConfigOption,
    height_mm: Annotated[
        float, _option("--height-mm", "MM", "Of the mirror's silvering above the table top.")
    ],
    distance_mm: Distance = 260,
    stations: Stations = None,
    most_mm: Annotated[float, _option("--max-error-mm", "MM", "Fail above this RMS error.")] = 1,
    picture: Picture = Path("calibration-lcd.png"),
    yes: Yes = False,
    overrides: SetOption = None,
    as_json: JsonOption = False,
) -> None:
    """Measure the LCD's pose, gamma and latency in a mirror on the table. Moves."""
    from cell.cli import calibrate_steps as steps
    from cell.commissioning.calibration.lcd import measure_lcd
    from cell.commissioning.calibration.quick_check import calibrated_target

    with steps.refusing_bad_input():
        steps.require_positive(max_error_mm=most_mm, height_mm=height_mm)
        site = steps.Site(config, overrides, distance_mm, stations)
        calibrated_target(site.calibration)
        after, report = site.tour(None, lambda tour: measure_lcd(tour, height_mm, most_mm), yes)
        steps.judge("lcd", report, picture)
        steps.conclude("lcd", report, as_json, site.file, after)


@calibrate.command()
def check(
    config: ConfigOption,
    distance_mm: Distance = 260,
    stations: Stations = None,
    lamps: Lamps = None,
    most_px: MostPixels = 1,
    picture: Picture = Path("calibration-check.png"),
    yes: Yes = False,
    overrides: SetOption = None,
    as_json: JsonOption = False,
) -> None:
    """Tell from four views of the target whether the camera has been knocked. Moves."""
    from cell.cli import calibrate_steps as steps
    from cell.commissioning.calibration.errors import BoardNotSeenError
    from cell.commissioning.calibration.quick_check import calibrated_target, check_calibration

    with steps.refusing_bad_input():
        steps.require_positive(max_error_px=most_px)
        site = steps.Site(config, overrides, distance_mm, stations, lamps)
        board = calibrated_target(site.calibration).board
        try:
            report = site.tour(board, lambda tour: check_calibration(tour, most_px), yes)
        except BoardNotSeenError as error:
            # A hard enough knock turns the camera away from the target.
            site.note_check([str(error)])
            raise
        site.note_check(report.problems)
        steps.judge("check", report, picture)
        steps.show(report.figures, as_json)


@calibrate.command()
def history(file: CalibrationFile, as_json: JsonOption = False) -> None:
    """List a calibration's revisions, oldest first."""
    from cell.cli import calibrate_steps as steps
    from cell.cli.verdict_text import printable
    from cell.commissioning.calibration import revisions

    with steps.refusing_bad_input():
        kept = revisions.history(file)
    for each in kept:
        times = {step: done.time.isoformat() for step, done in each.measured.items()}
        if as_json:
            print_json({"revision": each.revision, "serial": each.camera.serial, "measured": times})
        else:
            done = ", ".join(f"{step} {time}" for step, time in times.items()) or "nominal"
            print(f"{each.revision:4}  {printable(each.camera.serial or 'any camera'):16}  {done}")


@calibrate.command()
def restore(
    file: CalibrationFile, revision: Annotated[int, typer.Argument(help="From `history`.")]
) -> None:
    """Save an earlier revision as the next one."""
    from cell.cli import calibrate_steps as steps
    from cell.commissioning.calibration import revisions

    with steps.refusing_bad_input():
        print(f"Revision {revision} is now also revision {revisions.restore(file, revision)}.")

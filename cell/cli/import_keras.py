"""`cell import-keras`: a classifier trained in Keras becomes a bundle."""

from pathlib import Path
from typing import Annotated

import typer

from cell.cli.options import JsonOption
from cell.cli.output import print_json, refusing_bad_input, require_extra, tell
from models.importing.conventions import Classes, ClassesError, Pixels


def import_keras(
    files: Annotated[
        list[Path],
        typer.Argument(metavar="MODEL...", help="A .keras or .h5 file for each light, in order."),
    ],
    out: Annotated[Path, typer.Option(metavar="BUNDLE", help="The bundle's folder.")],
    classes: Annotated[
        str, typer.Option(metavar="NAMES", help="In the order of the outputs, such as nok,ok.")
    ],
    pixels: Annotated[
        Pixels | None,
        typer.Option(help="How training scaled them, unless the model does so itself."),
    ] = None,
    recipe: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="The recipe to serve. Default: plain photographs."),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Turn Keras OK/NOK classifiers into a bundle. Runs no code from their files."""
    from cell.commissioning.keras_import import KerasImport
    from models.runtime.bundle import Bundle

    with refusing_bad_input(OSError, ClassesError):
        job = KerasImport(files, Classes.parse(classes), pixels, recipe, out)
        require_extra("keras", "tensorflow", "tf2onnx", "tf_keras", "torch")
        difference = job.run()
        sha256 = Bundle.open(out).sha256
    tell("warning: its thresholds, 50% and 90%, are untested. Check them with `cell evaluate`.")
    if as_json:
        print_json({"bundle": str(out), "sha256": sha256, "difference": difference})
    else:
        print(f"Wrote {out}. Its probabilities are within {difference:.0e} of TensorFlow's.")

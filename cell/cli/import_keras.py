"""`cell import-keras`: a classifier trained in Keras becomes a bundle."""

import os
from pathlib import Path
from typing import Annotated

import typer

from cell.cli.extras import require_extra
from cell.cli.options import JsonOption
from cell.cli.output import print_json, refuse, refusing, tell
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
    from cell.configuration.documents import ConfigError, load_document
    from cell.configuration.recipe import Recipe
    from cell.inspection.grid import DEFAULT_MM_PER_PX
    from models.runtime.bundle import Bundle, BundleError, require_replaceable
    from models.sample import PHOTOGRAPH_LIGHT

    with refusing(BundleError, ConfigError, OSError, ClassesError):
        named = Classes.parse(classes)
        require_replaceable(out)
        lights, mm_per_px = {PHOTOGRAPH_LIGHT: "white"}, None
        if recipe:
            served = load_document(recipe, Recipe)
            lights = {light.name: light.signature() for light in served.lights}
            mm_per_px = DEFAULT_MM_PER_PX if served.sides[0].has_geometry else None
        if len(files) != len(lights):
            refuse(f"give one model for each light ({', '.join(lights)}), not {len(files)}")
        require_extra("keras", "tensorflow", "tf2onnx", "tf_keras", "torch")
        os.environ["KERAS_BACKEND"] = "tensorflow"
        # A GPU's shortened floats are no reference for the converted graph.
        os.environ["CUDA_VISIBLE_DEVICES"] = "-1"
        os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

        from models.importing.bundling import write_imported
        from models.importing.keras_graph import KerasGraph

        graph = KerasGraph(files, named, pixels)
        difference = write_imported(graph, lights, named.kinds, mm_per_px, out)
        sha256 = Bundle.open(out).sha256
    tell("warning: its thresholds, 50% and 90%, are untested. Check them with `cell evaluate`.")
    if as_json:
        print_json({"bundle": str(out), "sha256": sha256, "difference": difference})
    else:
        print(f"Wrote {out}. Its probabilities are within {difference:.0e} of TensorFlow's.")

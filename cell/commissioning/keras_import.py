"""Makes a bundle for a recipe, or for plain photographs, from Keras classifiers."""

import os
from collections.abc import Sequence
from pathlib import Path

from cell.configuration.documents import load_document
from cell.configuration.recipe import Recipe
from cell.inspection.grid import DEFAULT_MM_PER_PX
from models.importing.conventions import Classes, Pixels
from models.runtime.bundle import BundleError, require_replaceable
from models.sample import PHOTOGRAPH_LIGHT


class KerasImport:
    def __init__(
        self,
        files: Sequence[Path],
        classes: Classes,
        pixels: Pixels | None,
        recipe_file: Path | None,
        out: Path,
    ) -> None:
        """Checks all that needs no TensorFlow. Raises BundleError or ConfigError."""
        require_replaceable(out)
        self._files, self._classes, self._pixels, self._out = files, classes, pixels, out
        self._lights, self._mm_per_px = {PHOTOGRAPH_LIGHT: "white"}, None
        if recipe_file:
            recipe = load_document(recipe_file, Recipe)
            self._lights = {light.name: light.signature() for light in recipe.lights}
            self._mm_per_px = DEFAULT_MM_PER_PX if recipe.sides[0].has_geometry else None
        if len(files) != len(self._lights):
            lights = ", ".join(self._lights)
            raise BundleError(f"give one model for each light ({lights}), not {len(files)}")

    def run(self) -> float:
        """Returns the largest difference between the bundle's probabilities and TensorFlow's."""
        os.environ["KERAS_BACKEND"] = "tensorflow"
        # A GPU's shortened floats are no reference for the converted graph.
        os.environ["CUDA_VISIBLE_DEVICES"] = "-1"
        os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

        from models.importing.bundling import write_imported
        from models.importing.keras_graph import KerasGraph

        graph = KerasGraph(self._files, self._classes, self._pixels)
        return write_imported(graph, self._lights, self._classes.kinds, self._mm_per_px, self._out)

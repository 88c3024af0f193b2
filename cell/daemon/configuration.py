"""Loads everything that a settings file names, and checks that it all fits together."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from cell.configuration.calibration import Calibration
from cell.configuration.documents import (
    ConfigError,
    Document,
    Problem,
    SettingError,
    load_document,
    suggest,
)
from cell.configuration.needs import objections, renumbered, unmet_needs
from cell.configuration.recipe import Recipe
from cell.configuration.settings import Settings
from cell.inspection.compatibility import bundle_mismatches
from cell.line.line import LineSetup, load_line
from cell.qualification.activation import Activation, Activations
from cell.qualification.fingerprint import Fingerprint, fingerprint_of
from cell.qualification.ledger import History
from cell.qualification.permit import Permit, permit_of
from cell.records.database import local_time
from cell.records.errors import StorageError
from cell.records.setups import Setup
from cell.records.store import Store
from drivers.camera.replay import ReplayCameraSettings, list_photographs
from drivers.device import DeviceError, Provenance
from models.runtime.bundle import Bundle, BundleError

_WITHOUT_MODELS = " Or set inference.require_models to false, and make one at the station."


class RequestError(Exception):
    """What was asked of this cell cannot be done. The message says why, and what to do."""


@dataclass(frozen=True)
class Configuration:
    settings: Settings
    calibration: Calibration | None
    recipes: Mapping[str, Recipe]
    bundles: Mapping[str, Bundle]
    """By recipe name. Unless `inference.require_models`, a recipe may have none."""
    line: LineSetup
    activations: Mapping[str, Activation | None] = field(default_factory=dict)
    """As they were read, for each recipe that follows them."""

    @property
    def simulated_models(self) -> list[str]:
        return [name for name, bundle in self.bundles.items() if bundle.manifest.simulated_only]

    def recipe_named(self, name: str | None) -> Recipe:
        """A cell with one recipe needs no name. Raises RequestError."""
        names = list(self.recipes)
        if name is None and len(names) > 1:
            raise RequestError(f"name one of the cell's recipes with --recipe: {', '.join(names)}")
        name = name or names[0]
        if name not in names:
            raise RequestError(f"no recipe is named {name}. {suggest(name, names)}")
        return self.recipes[name]

    def recipe_file(self, name: str) -> Path:
        return self.settings.recipes[list(self.recipes).index(name)]

    def for_other_process(self) -> "Configuration":
        """Without the line's credentials, and without bundles, which may be switched meanwhile."""
        return replace(self, bundles={}, line=LineSetup(), activations={})

    def with_stored_recipe(self, name: str) -> "Configuration":
        """With that recipe as its file has it now. Raises ConfigError or RequestError."""
        stored = load_document(file := self.recipe_file(name), Recipe)
        if stored.name != name:
            raise RequestError(f"{file} now holds another recipe. Restart the daemon")
        return replace(self, recipes={**self.recipes, name: stored})

    def stored_activations(self) -> Activations:
        return Activations(self.settings.storage.data_dir, self.settings.inference.models)

    def open_bundle(self, recipe: Recipe, candidate: Path | None = None) -> Bundle:
        """The candidate, or else the one that production would use. Raises BundleError."""
        bundle = Bundle.open(candidate or self.stored_activations().models_of(recipe))
        if problems := bundle_mismatches(recipe, self.calibration, bundle):
            raise BundleError(problems[0])
        return bundle

    def keep(self, store: Store, name: str, bundle: Bundle | None = None) -> Setup:
        """Stores a recipe with the calibration, and with this bundle or else its own."""
        return store.keep(self.recipes[name], self.calibration, bundle or self.bundles.get(name))

    def fingerprint(self, recipe: Recipe, bundle: Bundle) -> Fingerprint:
        return fingerprint_of(recipe, self.calibration, bundle.sha256, self.settings.camera)

    def permit(
        self, recipe: Recipe, bundle: Bundle, history: History, camera: Provenance | None = None
    ) -> Permit:
        """As of now."""
        fingerprint, shifts = self.fingerprint(recipe, bundle), self.settings.production.shifts
        return permit_of(recipe, fingerprint, history, camera, shifts, local_time())


def load_configuration(
    path: Path, overrides: Iterable[str] = (), with_bundles: bool = True
) -> Configuration:
    """Raises ConfigError with every problem of the settings or, if none, of what they name."""
    return _Loader(Document(path, overrides), with_bundles).load()


class _Loader:
    def __init__(self, document: Document, with_bundles: bool) -> None:
        self._document, self._with_bundles = document, with_bundles
        self._activations: dict[str, Activation | None] = {}
        self._settings = document.validate(Settings)
        self._problems: list[Problem] = []
        self._calibration: Calibration | None = None
        self._recipes: dict[str, Recipe] = {}
        self._bundles: dict[str, Bundle] = {}
        self._line = LineSetup()

    def load(self) -> Configuration:
        settings, all_recipes_read = self._settings, True
        try:
            if settings.calibration:
                self._calibration = load_document(settings.calibration, Calibration)
        except ConfigError as error:
            self._problems += error.problems
        for path in settings.recipes:
            try:
                self._add_recipe(Document(path))
            except ConfigError as error:
                self._problems += error.problems
                all_recipes_read = False
        if all_recipes_read:
            self._check_codes()
            self._load_line()
        self._check_photographs()
        self._check_calibration()
        if self._problems:
            raise ConfigError(*dict.fromkeys(self._problems))
        return Configuration(
            settings, self._calibration, self._recipes, self._bundles, self._line, self._activations
        )

    def _add_recipe(self, document: Document) -> None:
        recipe = document.validate(Recipe)
        unmet = list(unmet_needs(recipe, self._settings))
        unmet += renumbered(recipe, self._recipes.values())
        first = next(iter(self._recipes.values()), recipe)
        if recipe.name in self._recipes:
            unmet += [(("name",), f"another recipe is also named {recipe.name}. Rename one")]
        if recipe.load_pose != first.load_pose:
            differs = f"differs from that of recipe {first.name}, and no path joins the two"
            unmet += [(("load_pose",), f"{differs}. Use one load pose that clears every part")]
        self._problems += [document.problem(key, message) for key, message in unmet]
        self._recipes[recipe.name] = recipe
        if self._with_bundles:
            models = self._active_models(recipe)
            self._recipes[recipe.name] = recipe = recipe.model_copy(update={"models": models})
            self._add_bundle(recipe, document)

    def _active_models(self, recipe: Recipe) -> Path:
        setting = self._settings.inference.models
        activations = Activations(self._settings.storage.data_dir, setting)
        try:
            self._activations[recipe.name] = activations.read(recipe.name)
            return activations.models_of(recipe)
        except StorageError as error:
            self._problems.append(self._document.problem(("storage", "data_dir"), str(error)))
            return setting or recipe.models

    def _add_bundle(self, recipe: Recipe, document: Document) -> None:
        key = ("inference", "models")
        source, at = (
            (self._document, key) if self._settings.inference.models else (document, key[1:])
        )
        calibration_failed = self._settings.calibration and not self._calibration
        bundle, found = None, []
        try:
            bundle = Bundle.open(recipe.models)
            if not calibration_failed:
                found = bundle_mismatches(recipe, self._calibration, bundle)
        except BundleError as error:
            found = [f"{error}{_WITHOUT_MODELS * (not recipe.models.exists())}"]
        if self._settings.inference.require_models:
            self._problems += [source.problem(at, problem) for problem in found]
        if bundle and not found:
            self._bundles[recipe.name] = bundle

    def _check_calibration(self) -> None:
        if self._calibration:
            for objection in objections(self._settings, self._calibration, self._recipes.values()):
                self._problems.append(self._document.problem(("calibration",), objection))

    def _check_codes(self) -> None:
        scanner = self._settings.scanner
        for pattern, name in scanner.recipe_by_code.items() if scanner else ():
            if name not in self._recipes:
                message = f"no recipe is named {name}. {suggest(name, list(self._recipes))}"
                key = ("scanner", "recipe_by_code", pattern)
                self._problems.append(self._document.problem(key, message))

    def _load_line(self) -> None:
        kinds = {kind for bundle in self._bundles.values() for kind in bundle.manifest.kinds}
        try:
            self._line = load_line(self._settings, list(self._recipes), kinds)
        except SettingError as error:
            self._problems.append(self._document.problem(error.key, str(error)))

    def _check_photographs(self) -> None:
        camera = self._settings.camera
        for place in camera.photographs if isinstance(camera, ReplayCameraSettings) else ():
            try:
                list_photographs([place])
            except DeviceError as error:
                message = f"{error.problem}. {error.remedy}"
                self._problems.append(self._document.problem(("camera", "photographs"), message))

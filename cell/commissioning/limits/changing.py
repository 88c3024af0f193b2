"""New limits, from a saved version to the running cell, without stopping a line that may run."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import islice
from pathlib import Path

from cell.commissioning.limits.sheet import has_same_faces, sheet_of, with_limits_of
from cell.commissioning.planning.scene import HeadOptics, coarsest_pixel_mm
from cell.configuration.faces import Face
from cell.configuration.inspected import inspected_surface
from cell.configuration.recipe import Recipe
from cell.control.paths import PlanError
from cell.control.provenance import must_qualify
from cell.daemon.configuration import Configuration, RequestError
from cell.inspection.compatibility import bundle_mismatches
from cell.qualification.fingerprint import Fingerprint, fingerprint_of, limits_of
from cell.qualification.labels import LabelSheet, label_sheet
from cell.qualification.ledger import History, Ledger
from cell.qualification.permit import Permit, deciding, permit_of
from cell.records.database import local_time
from cell.records.reader import Records
from cell.records.recipe_versions import (
    Change,
    RecipeVersions,
    StaleEditError,
    Version,
)
from cell.records.setups import NO_BUNDLE
from drivers.device import Provenance
from models.runtime.bundle import MANIFEST, REFERENCE, Bundle

_NEEDS_REFERENCE = (
    "The bundle's reference was learned with other areas left out. It must be learned again from"
    " this version's file, in a shell: see Appearance standards in the manual"
)


@dataclass(frozen=True)
class Production:
    """What only the daemon knows."""

    setup_id: int
    """What the recipe runs now."""
    camera: Provenance | None


class RecipeLimits:
    """One recipe's limits at one moment. Blocking, and it loads no network until `put_to_use`."""

    def __init__(self, configuration: Configuration, name: str, production: Production) -> None:
        self._configuration, self._production = configuration, production
        self._data_dir = configuration.settings.storage.data_dir
        self.versions = RecipeVersions(self._data_dir, configuration.recipe_file(name))
        self.state = self.versions.read()
        if self.state.recipe.name != name:
            raise RequestError(f"{self.versions.file} now holds another recipe. Restart the daemon")

    @cached_property
    def pending(self) -> Version | None:
        """The version whose limits were saved last, unless the file's have changed since."""
        state = self.state
        before_edit = None if state.in_file else state.last_written
        if before_edit and sheet_of(self.versions.recipe_of(before_edit)) != sheet_of(state.recipe):
            return None
        for version in reversed(state.versions):
            if version.written_at is None:
                fits = has_same_faces(state.recipe, self.versions.recipe_of(version))
                return version if fits and _has_limits(version.changes) else None
            if _has_limits(version.changes):
                return None
        return None

    @cached_property
    def newest(self) -> Recipe:
        """The file's recipe, with any limits that are pending."""
        return self.with_version(self.pending) if self.pending else self.state.recipe

    @cached_property
    def bundle(self) -> Bundle | None:
        """The active one. A cell may run without, until its first is made."""
        if self._running[1]["bundle"] == NO_BUNDLE:
            return None
        folder = self._configuration.stored_activations().models_of(self.state.recipe)
        return _opened(folder, _modified(folder / MANIFEST))

    def with_version(self, version: Version) -> Recipe:
        return with_limits_of(self.state.recipe, self.versions.recipe_of(version))

    def fingerprint(self, recipe: Recipe) -> Fingerprint:
        calibration, camera = self._configuration.calibration, self._configuration.settings.camera
        sha256 = self.bundle.sha256 if self.bundle else NO_BUNDLE
        return fingerprint_of(recipe, calibration, sha256, camera)

    def configuration_with(self, recipe: Recipe) -> Configuration:
        recipes = {**self._configuration.recipes, recipe.name: recipe}
        return replace(self._configuration, recipes=recipes)

    def unfit(self, recipe: Recipe) -> str | None:
        """Why the daemon would not start with it."""
        if self.bundle is None:
            return None
        found = bundle_mismatches(recipe, self._configuration.calibration, self.bundle)
        if found and _excluded(recipe) != _excluded(self.state.recipe):
            # Learning at the station takes the recipe's file, which cannot have the change yet.
            return _NEEDS_REFERENCE if REFERENCE in self.bundle.manifest.files else found[0]
        return next(iter(found), None)

    def cautions(self, recipe: Recipe) -> Iterator[str]:
        """What a person should know before saving it."""
        if unfit := self.unfit(recipe):
            yield f"These limits can be saved, but not used with the active bundle. {unfit}"
        before, after = inspected_surface(self.state.recipe), inspected_surface(recipe)
        if before.percent != after.percent:
            yield f"The inspected share goes from {before.percent} to {after.percent}"
        yield from islice(self._beyond_the_optics(recipe), 1)

    @property
    def is_running(self) -> bool:
        """Whether the daemon judges by the newest limits."""
        return limits_of(self._running[1]) == limits_of(self.fingerprint(self.newest))

    @property
    def must_qualify(self) -> bool:
        rehearsing = self._configuration.settings.production.rehearse_qualification
        return must_qualify(self._camera, rehearsing)

    @cached_property
    def permit(self) -> Permit:
        """Of the newest limits."""
        return self._permit(self.newest, self.fingerprint(self.newest))

    @property
    def failure(self) -> str | None:
        last = deciding(self._history.qualifications, self.fingerprint(self.newest))
        return last.problems[0] if last and not last.passed else None

    @property
    def labels(self) -> LabelSheet | None:
        return label_sheet(self._history, self.fingerprint(self.newest))

    def refusal(self) -> str | None:
        """Why the newest limits may not be put to use.

        A recipe that cannot produce anyway may take any, or it could never be first qualified.
        """
        if unfit := self.unfit(self.newest):
            return unfit
        if not (self.must_qualify and self.permit.unqualified) or self.permit.override:
            return None
        in_file = self.state.recipe, self.fingerprint(self.state.recipe)
        for permit in (self._permit(*self._running), self._permit(*in_file)):
            if permit.override or not permit.unqualified:
                return "These limits are not qualified, so the cell would take no part with them"
        return None

    def require_current(self, stamp: str) -> None:
        if stamp != self.state.stamp:
            raise StaleEditError("The recipe has changed since this page showed it. Look again")

    def require_usable(self, stamp: str) -> None:
        self.require_current(stamp)
        if refusal := self.refusal():
            raise RequestError(refusal)
        if self.pending:
            self.versions.require_writable()

    def put_to_use(self, stamp: str, actor: str) -> None:
        """Writes any pending limits to the file, and has a daemon with a bundle take the file's.

        Raises RequestError or StaleEditError, and what `RecipeVersions` and activating do.
        """
        from cell.commissioning.qualifying import activate_limits

        self.require_usable(stamp)
        if self.pending:
            self.versions.write(self.newest, stamp, actor, self.pending.reason)
        if self.bundle:
            configuration = self.configuration_with(self.newest)
            activate_limits(configuration, self.newest, actor, even_unqualified=True)

    @property
    def _camera(self) -> Provenance:
        """One that has not answered may be real."""
        return self._production.camera or Provenance.REAL

    @cached_property
    def _running(self) -> tuple[Recipe, Fingerprint]:
        with Records.open(self._data_dir) as records:
            setup = records.setup(self._production.setup_id)
        camera = self._configuration.settings.camera
        recipe = setup.recipe
        return recipe, fingerprint_of(recipe, setup.calibration, setup.bundle_sha256, camera)

    @cached_property
    def _history(self) -> History:
        with Records.open(self._data_dir) as records:
            return Ledger(records).history(self.state.recipe.name)

    def _permit(self, recipe: Recipe, fingerprint: Fingerprint) -> Permit:
        shifts = self._configuration.settings.production.shifts
        return permit_of(recipe, fingerprint, self._history, self._camera, shifts, local_time())

    def _beyond_the_optics(self, recipe: Recipe) -> Iterator[str]:
        """As `cell plan` would find. No refusal, since a finer limit passes no more parts."""
        if (calibration := self._configuration.calibration) is None:
            return
        optics = HeadOptics(calibration, self._configuration.settings.workspace)
        finer = []
        for old, new in zip(self.state.recipe.faces(), recipe.faces(), strict=True):
            try:
                if old != new and coarsest_pixel_mm(new, optics) < _pixel_mm(old, optics):
                    finer.append(new.name)
            except PlanError as error:
                yield f"Flaws at this limit may be missed. {error}"
        if finer:
            yield (
                f"A size limit on face {finer[0]} needs finer pixels than any before it."
                " Planning again shows whether every view has them"
            )


def _pixel_mm(face: Face, optics: HeadOptics) -> float:
    try:
        return coarsest_pixel_mm(face, optics)
    except PlanError:
        return 0


def _excluded(recipe: Recipe) -> list[object]:
    return [z.polygon() for face in recipe.faces() for z in face.zones if z.excluded_because]


def _has_limits(changes: Sequence[Change]) -> bool:
    return any("zone " in each.place or "limits." in each.key for each in changes)


@lru_cache(maxsize=8)
def _opened(folder: Path, _modified_ns: int) -> Bundle:
    """Opening verifies every file, which is too slow for each number that is typed."""
    return Bundle.open(folder)


def _modified(file: Path) -> int:
    return file.stat().st_mtime_ns if file.exists() else 0

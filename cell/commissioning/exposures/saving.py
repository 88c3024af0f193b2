"""Writes exposures into a recipe, and says beforehand what that costs."""

from collections.abc import Mapping
from dataclasses import dataclass

from cell.configuration.documents import suggest
from cell.configuration.exposures import exposing_s, exposures_of, with_exposures
from cell.configuration.lights import LampLight
from cell.configuration.recipe import Recipe
from cell.daemon.configuration import Configuration, RequestError
from cell.qualification.fingerprint import fingerprint_of, optical_changes
from cell.qualification.ledger import Ledger
from cell.records.reader import Records
from cell.records.recipe_versions import RecipeState, RecipeVersions, Version

_WORTH_SAYING_S = 0.05


@dataclass(frozen=True)
class Effect:
    voids_qualification: bool
    consequences: list[str]


class RecipeExposures:
    """Blocking. Raises RequestError, and what `RecipeVersions` raises."""

    def __init__(self, configuration: Configuration, name: str) -> None:
        self._configuration, self._data_dir = configuration, configuration.settings.storage.data_dir
        self.versions = RecipeVersions(self._data_dir, configuration.recipe_file(name))

    def earlier(self, state: RecipeState) -> dict[str, float] | None:
        """The last ones in the file that were not today's, for going back."""
        now = exposures_of(state.recipe)
        for version in reversed(state.versions):
            then = exposures_of(self.versions.recipe_of(version)) if version.written_at else now
            if then != now:
                return then if then.keys() == now.keys() else None
        return None

    def effect(self, recipe: Recipe, exposures_us: Mapping[str, float]) -> Effect:
        changed = _changed(recipe, exposures_us)
        before, after = self._was_qualified(recipe), self._was_qualified(changed)
        if after:
            qualification = (
                "The recipe has been qualified with these exposures. That counts again, if its"
                " bundle and limits are the same."
            )
        elif before:
            qualification = (
                "The recipe loses its qualification, and any override. No part can be produced"
                " until the known parts have been run again: a replay cannot stand in. Going back"
                " to today's exposures restores it."
            )
        else:
            qualification = "The recipe has no qualification to lose. Any override ends."
        consequences = [qualification, "The bundle and its reference stay in use."]
        if any(isinstance(light, LampLight) for light in set(changed.lights) - set(recipe.lights)):
            consequences.append("Dimming is measured afresh, so check now that no lamp is dim.")
        if abs(added_s := exposing_s(changed) - exposing_s(recipe)) >= _WORTH_SAYING_S:
            how = "longer" if added_s > 0 else "shorter"
            consequences.append(f"A cycle gets {abs(added_s):.1f} s {how}.")
        return Effect(before and not after, consequences)

    def write(
        self, exposures_us: Mapping[str, float], stamp: str, actor: str, even_unqualified: bool
    ) -> Version:
        """`stamp` is that of the state which the person saw."""
        state = self.versions.read()
        # A stale edit is refused as such by `write`, whatever else may be wrong with it.
        changed = state.recipe
        if state.stamp == stamp:
            changed = _changed(state.recipe, exposures_us)
            effect = self.effect(state.recipe, exposures_us)
            if effect.voids_qualification and not even_unqualified:
                raise RequestError(f"Not saved. {effect.consequences[0]}")
        return self.versions.write(changed, stamp, actor, "New exposures")

    def _was_qualified(self, recipe: Recipe) -> bool:
        """With these optics, whatever the bundle and the limits."""
        configuration = self._configuration
        now = fingerprint_of(recipe, configuration.calibration, "", configuration.settings.camera)
        with Records.open(self._data_dir) as records:
            earlier = Ledger(records).history(recipe.name).qualifications
        return any(each.passed and not optical_changes(each.fingerprint, now) for each in earlier)


def _changed(recipe: Recipe, exposures_us: Mapping[str, float]) -> Recipe:
    now = exposures_of(recipe)
    for name in exposures_us.keys() - now.keys():
        raise RequestError(f"Recipe {recipe.name} has no light {name}. {suggest(name, list(now))}")
    if now | dict(exposures_us) == now:
        raise RequestError("The recipe has these exposures already")
    return with_exposures(recipe, exposures_us)

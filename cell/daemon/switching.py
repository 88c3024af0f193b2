"""Gives a running cell new bundles, limits and exposures, between two parts."""

import asyncio
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import replace

import structlog

from cell.configuration.documents import ConfigError, load_document
from cell.configuration.exposures import exposures_of, with_exposures
from cell.configuration.recipe import Recipe
from cell.control.faults import FaultError
from cell.control.inspection import Inference
from cell.control.provenance import admit
from cell.control.sequencer import Sequencer
from cell.control.status import Status
from cell.control.storage import Storage
from cell.daemon.configuration import Configuration, RequestError
from cell.inspection.compatibility import bundle_mismatches
from cell.qualification.activation import Activations
from cell.qualification.fingerprint import limits_of, optical_changes
from cell.qualification.gate import POLL_S, QualificationGate
from cell.records.errors import StorageError
from cell.records.purpose import Purpose
from cell.records.setups import NO_BUNDLE
from drivers.device import DeviceError
from models.runtime.bundle import Bundle, BundleError

log = structlog.get_logger()

_REFUSALS = (StorageError, BundleError, ConfigError, RequestError, DeviceError, FaultError)


class Switcher:
    """The old models go on judging until the new ones have loaded and proved their known answer."""

    def __init__(
        self,
        configuration: Configuration,
        sequencer: Sequencer,
        storages: Mapping[Purpose, Storage],
        gate: QualificationGate,
        make_inference: Callable[[Mapping[str, Recipe]], Inference],
    ) -> None:
        self._configuration, self._sequencer, self._gate = configuration, sequencer, gate
        self._storages, self._make_inference = list(storages.values()), make_inference
        self._production = storages[Purpose.PRODUCTION]
        self._activations = Activations(
            self._production.store.data_dir, configuration.settings.inference.models
        )
        self._followed = dict(configuration.activations)
        self._exposures_asked: Counter[str] = Counter()
        self.exposure_problems: dict[str, str] = {}
        """By recipe: why its file's exposures were not taken."""

    def running(self, name: str) -> Recipe:
        return self._production.setups[name].recipe

    def take_exposures_soon(self, name: str) -> None:
        """Those in the recipe's file. Nothing else of it is taken."""
        self.exposure_problems.pop(name, None)
        self._exposures_asked[name] += 1

    def awaits_exposures(self, name: str) -> bool:
        return self._exposures_asked[name] > 0

    @property
    def setup_ids(self) -> dict[str, int]:
        """What the next part of each recipe is judged with."""
        return {name: setup.id for name, setup in self._production.setups.items()}

    async def watch(self) -> None:
        warnings, audit = self._gate.other_warnings, self._production.audit_soon
        while True:
            await asyncio.sleep(POLL_S)
            for name in self._followed:
                await self._take_exposures(name)
                try:
                    await self._follow(name)
                except _REFUSALS as error:
                    cause = _cause(error)
                    warning = f"Recipe {name} keeps the bundle and limits that it had: {cause}"
                    if warnings.get(name) != warning:
                        warnings[name] = warning
                        audit("daemon", "bundle_refused", recipe=name, problem=cause)

    async def _follow(self, name: str) -> None:
        activation = await asyncio.to_thread(self._activations.read, name)
        if activation is None or activation == self._followed[name]:
            return
        self._followed[name], sha256 = activation, activation.bundles[-1]
        self._gate.other_warnings.pop(name, None)
        if self._activations.is_overruled(activation):
            raise RequestError("it runs with inference.models. Activate with the same setting")
        bundle = await asyncio.to_thread(Bundle.open, self._activations.folder_of(sha256))
        limits = activation.limits or await asyncio.to_thread(self._first_limits, name, bundle)
        configuration = await asyncio.to_thread(self._with_limits, name, bundle, limits)
        new_bundle = sha256 != self._production.setups[name].bundle_sha256
        new_limits = configuration is not self._configuration
        if not (new_bundle or new_limits):
            return
        news: dict[str, dict[str, object]] = {}
        if new_bundle:
            news["bundle_in_use"] = {"bundle_sha256": sha256}
        if new_limits:
            news["limits_in_use"] = {"limits": limits}
        await self._switch(name, configuration, bundle, news)

    async def _take_exposures(self, name: str) -> None:
        if not (asked := self._exposures_asked[name]):
            return
        try:
            recipe = await asyncio.to_thread(self._with_exposures, name)
            if recipe != self._configuration.recipes[name]:
                bundle = await asyncio.to_thread(self._running_bundle, name)
                recipes = {**self._configuration.recipes, name: recipe}
                news = {"exposures_in_use": {"exposures_us": exposures_of(recipe)}}
                await self._switch(
                    name, replace(self._configuration, recipes=recipes), bundle, news
                )
        except _REFUSALS as error:
            self.exposure_problems[name] = _cause(error)
            self._announce("exposures_refused", recipe=name, problem=_cause(error))
        # One that came meanwhile may be for a newer file.
        self._exposures_asked[name] -= asked

    def _running_bundle(self, name: str) -> Bundle | None:
        """A new recipe has none, and its exposures are settled before it learns."""
        setup = self._production.setups[name]
        return None if setup.bundle_sha256 == NO_BUNDLE else Bundle.open(setup.recipe.models)

    def _with_exposures(self, name: str) -> Recipe:
        running, file = self._configuration.recipes[name], self._configuration.recipe_file(name)
        edited = load_document(file, Recipe)
        recipe = with_exposures(running, exposures_of(edited))
        if (recipe.lights, recipe.placement.light) != (edited.lights, edited.placement.light):
            raise RequestError("The lights differ in more than their exposures. Restart the daemon")
        return recipe

    async def _switch(
        self,
        name: str,
        configuration: Configuration,
        bundle: Bundle | None,
        news: Mapping[str, Mapping[str, object]],
    ) -> None:
        """`news` are the audit entries that go with it."""
        if bundle:
            await asyncio.to_thread(_require_fit, configuration, name, bundle)
        kept = {
            storage: await asyncio.to_thread(configuration.keep, storage.store, name, bundle)
            for storage in self._storages
        }
        setups = self._production.setups | {name: kept[self._production]}
        spare = self._make_inference({each: setup.recipe for each, setup in setups.items()})
        feed, policy = self._sequencer.status, self._sequencer.policy
        try:
            await spare.start()
            await self._gate.refresh()  # The qualification may be only a moment old.
            # One check is of one bundle. The wait may also end on a status that is already past.
            while not _may_switch(feed.current):
                await feed.wait_for(_may_switch)
            if feed.current.shutdown_cause:
                return
            simulated = {name} if bundle and bundle.manifest.simulated_only else set()
            if feed.current.devices:
                admit(feed.current.devices, simulated)
            # Nothing is awaited from here on, so no part can start with half of the change.
            spare = self._sequencer.swap_inference(spare)
            for storage, setup in kept.items():
                storage.setups[name] = setup
            self._configuration = configuration
            policy.simulated_models = {*policy.simulated_models} - {name} | simulated
            self._gate.show()
            for action, details in news.items():
                self._announce(action, recipe=name, **details)
        finally:
            await spare.close()

    def _announce(self, action: str, **details: object) -> None:
        self._production.audit_soon("daemon", action, **details)
        log.info(action, **details)

    def _first_limits(self, name: str, bundle: Bundle) -> str | None:
        """The file's, for a recipe's first bundle: it was made for them, and no line can stop."""
        if self._production.setups[name].bundle_sha256 != NO_BUNDLE:
            return None
        stored = self._configuration.with_stored_recipe(name)
        return limits_of(stored.fingerprint(stored.recipes[name], bundle))

    def _with_limits(self, name: str, bundle: Bundle, limits: str | None) -> Configuration:
        """They come from the recipe's file, so that a restart runs the very same ones."""
        configuration = self._configuration
        running, file = configuration.recipes[name], configuration.recipe_file(name)
        before = configuration.fingerprint(running, bundle)
        if limits in (None, limits_of(before)):
            return configuration
        edited = load_document(file, Recipe)
        now = configuration.fingerprint(edited, bundle)
        if limits_of(now) != limits:
            raise RequestError(f"{file} does not hold the limits that were activated")
        others = optical_changes(before, now) + ["name"] * (edited.name != name)
        if edited.qualification.reference_parts != running.qualification.reference_parts:
            others.append("reference parts")
        if others:
            raise RequestError(f"its {' and '.join(others)} changed too. Restart the daemon")
        return replace(configuration, recipes={**configuration.recipes, name: edited})


def _cause(error: Exception) -> str:
    return error.fault.problem if isinstance(error, FaultError) else str(error)


def _may_switch(status: Status) -> bool:
    return status.at_rest and not (status.part or status.wanted_part or status.batch)


def _require_fit(configuration: Configuration, name: str, bundle: Bundle) -> None:
    found = bundle_mismatches(configuration.recipes[name], configuration.calibration, bundle)
    if configuration.settings.defect_codes.file:
        found += [
            f"No defect code is loaded for {kind}. Restart the daemon"
            for kind in bundle.manifest.kinds
            if configuration.line.codes.code(kind) is None
        ]
    if found:
        raise BundleError(found[0])

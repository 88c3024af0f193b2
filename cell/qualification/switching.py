"""Gives a running cell the bundles that are activated, between two parts."""

import asyncio
from collections.abc import Callable, MutableMapping

import structlog

from cell.configuration.recipe import Recipe
from cell.control.faults import FaultError
from cell.control.provenance import admit
from cell.control.services import Inference
from cell.control.status import StatusFeed
from cell.daemon.configuration import Configuration
from cell.inspection.capture import Capture
from cell.inspection.compatibility import mismatches
from cell.inspection.judgement import Finding, Judgement
from cell.inspection.suspicion import Suspicion
from cell.qualification.activation import Activations
from cell.qualification.gate import POLL_S, QualificationGate
from cell.records.errors import StorageError
from cell.records.setups import Setup
from cell.records.store import Store
from drivers.device import DeviceError
from models.runtime.bundle import Bundle, BundleError

log = structlog.get_logger()


class SwitchableInference:
    def __init__(self, current: Inference) -> None:
        self.current = current

    @property
    def running(self) -> bool:
        return self.current.running

    async def start(self) -> None:
        await self.current.start()

    async def begin(self, recipe: str) -> None:
        await self.current.begin(recipe)

    async def add(self, capture: Capture) -> tuple[Finding, ...]:
        return await self.current.add(capture)

    async def finish(self) -> Judgement:
        return await self.current.finish()

    async def suspicion(self) -> Suspicion:
        return await self.current.suspicion()

    async def close(self) -> None:
        await self.current.close()


class Switcher:
    """The old models go on judging until the new ones have loaded and proved their known answer."""

    def __init__(
        self,
        configuration: Configuration,
        store: Store,
        trials: Store | None,
        make_inference: Callable[[dict[str, Recipe]], Inference],
    ) -> None:
        self._configuration, self._store, self._trials = configuration, store, trials
        self._make_inference = make_inference
        self._activations = Activations(store.data_dir)
        self._followed = dict(configuration.activations)
        self.setups: MutableMapping[str, Setup] = {}
        self.trial_setups: MutableMapping[str, Setup] = {}
        self.simulated_models = set(configuration.simulated_models)
        for name, bundle in configuration.bundles.items():
            self.setups[name], self.trial_setups[name] = self._keep(name, bundle)
        self.inference = SwitchableInference(make_inference(self.recipes))

    @property
    def recipes(self) -> dict[str, Recipe]:
        return {name: setup.recipe for name, setup in self.setups.items()}

    async def watch(
        self, feed: StatusFeed, gate: QualificationGate, audit: Callable[..., None]
    ) -> None:
        while True:
            await asyncio.sleep(POLL_S)
            for name in self._followed:
                try:
                    await self._follow(name, feed, gate, audit)
                except (StorageError, BundleError, DeviceError, FaultError) as error:
                    cause = error.fault.problem if isinstance(error, FaultError) else str(error)
                    warning = f"Recipe {name} keeps the bundle that it had: {cause}"
                    if gate.other_warnings.get(name) != warning:
                        gate.other_warnings[name] = warning
                        audit("daemon", "bundle_refused", recipe=name, problem=cause)

    async def _follow(
        self, name: str, feed: StatusFeed, gate: QualificationGate, audit: Callable[..., None]
    ) -> None:
        activation = await asyncio.to_thread(self._activations.read, name)
        if activation is None or activation == self._followed[name]:
            return
        self._followed[name], sha256 = activation, activation.bundles[-1]
        gate.other_warnings.pop(name, None)
        if sha256 == self.setups[name].bundle_sha256:
            return
        bundle = await asyncio.to_thread(Bundle.open, self._activations.folder_of(sha256))
        self._require_fit(name, bundle)
        setup, trial_setup = await asyncio.to_thread(self._keep, name, bundle)
        spare = self._make_inference(self.recipes | {name: setup.recipe})
        try:
            await spare.start()
            # One check is of one bundle. The wait may also end on a status that is already past.
            while feed.current.part or feed.current.wanted_part or not feed.current.at_rest:
                await feed.wait_for(lambda s: s.at_rest and not s.part and not s.wanted_part)
            if feed.current.shutdown_cause:
                return
            simulated = {name} if bundle.manifest.simulated_only else set()
            if feed.current.devices:
                admit(feed.current.devices, simulated)
            # Nothing is awaited from here on, so no part can start with half of the change.
            self.inference.current, spare = spare, self.inference.current
            self.setups[name], self.trial_setups[name] = setup, trial_setup
            self.simulated_models.discard(name)
            self.simulated_models |= simulated
            gate.show()
            audit("daemon", "bundle_in_use", recipe=name, bundle_sha256=sha256)
            log.info("bundle_in_use", recipe=name, bundle_sha256=sha256)
        finally:
            await spare.close()

    def _require_fit(self, name: str, bundle: Bundle) -> None:
        configuration = self._configuration
        found = mismatches(configuration.recipes[name], configuration.calibration, bundle.manifest)
        if configuration.settings.defect_codes.file:
            found += [
                f"No defect code is loaded for {kind}. Restart the daemon"
                for kind in bundle.manifest.kinds
                if configuration.line.codes.code(kind) is None
            ]
        if found:
            raise BundleError(found[0])

    def _keep(self, name: str, bundle: Bundle) -> tuple[Setup, Setup]:
        kept = self._configuration.recipes[name], self._configuration.calibration, bundle
        setup = self._store.keep(*kept)
        return setup, self._trials.keep(*kept) if self._trials else setup

"""Runs the inspector in a child process, where it can neither stall nor crash the daemon."""

from collections.abc import Mapping

from cell.configuration.calibration import Calibration
from cell.configuration.recipe import Recipe
from cell.configuration.settings import InferenceSettings
from cell.inspection.capture import Capture
from cell.inspection.judgement import Finding, Judgement
from cell.inspection.suspicion import Suspicion
from drivers.process.child import ChildProcess


class ChildInference:
    def __init__(
        self,
        recipes: Mapping[str, Recipe],
        calibration: Calibration | None,
        settings: InferenceSettings,
        judging: bool = True,
    ) -> None:
        """Without `judging` it needs no bundle, and only checks that the frames are usable."""
        self._settings = settings
        self._child = ChildProcess(
            "inference", _serve if judging else _collect, dict(recipes), calibration, settings
        )

    @property
    def running(self) -> bool:
        return self._child.running

    async def start(self) -> None:
        await self._child.start(self._settings.start_timeout_s)

    async def begin(self, recipe: str) -> None:
        await self._child.call("begin", recipe, timeout_s=self._settings.timeout_s)

    async def add(self, capture: Capture) -> tuple[Finding, ...]:
        return tuple(await self._child.call("add", capture, timeout_s=self._settings.timeout_s))

    async def finish(self) -> Judgement:
        judgement: Judgement = await self._child.call("finish", timeout_s=self._settings.timeout_s)
        return judgement

    async def suspicion(self) -> Suspicion:
        found: Suspicion = await self._child.call("suspicion", timeout_s=self._settings.timeout_s)
        return found

    async def close(self) -> None:
        await self._child.close()


def _serve(
    recipes: Mapping[str, Recipe], calibration: Calibration | None, settings: InferenceSettings
) -> object:
    # Imported here, so that only the child loads ONNX Runtime.
    from cell.daemon.inspectors import Inspectors

    return Inspectors(recipes, calibration, settings)


def _collect(
    recipes: Mapping[str, Recipe], calibration: Calibration | None, _: InferenceSettings
) -> object:
    from cell.inspection.collector import Collector

    return Collector(recipes, calibration)

"""Runs the inspector in a child process, where it can neither stall nor crash the daemon."""

from collections.abc import Mapping
from typing import Any, cast

from cell.configuration.calibration import Calibration
from cell.configuration.recipe import Recipe
from cell.configuration.settings import InferenceSettings
from cell.inspection.capture import Capture
from cell.inspection.judgement import Finding, Judgement, Suspicion
from drivers.process.child import ChildProcess


class ChildInference:
    def __init__(
        self,
        recipes: Mapping[str, Recipe],
        calibration: Calibration | None,
        settings: InferenceSettings,
    ) -> None:
        self._settings = settings
        self._child = ChildProcess(
            "inference", make_inspectors, dict(recipes), calibration, settings
        )

    @property
    def running(self) -> bool:
        return self._child.running

    async def start(self) -> None:
        await self._child.start(self._settings.start_timeout_s)

    async def begin(self, recipe: str) -> None:
        await self._call("begin", recipe)

    async def add(self, capture: Capture) -> tuple[Finding, ...]:
        return tuple(await self._call("part.add", capture))

    async def finish(self) -> Judgement:
        return cast(Judgement, await self._call("part.finish"))

    async def suspicion(self) -> Suspicion:
        return cast(Suspicion, await self._call("part.suspicion"))

    async def close(self) -> None:
        await self._child.close()

    async def _call(self, method: str, *args: object) -> Any:
        return await self._child.call(method, *args, timeout_s=self._settings.timeout_s)


def make_inspectors(*args: Any) -> object:
    # Imported here, so that only the child loads ONNX Runtime.
    from cell.daemon.inspectors import Inspectors

    return Inspectors(*args)

"""Every wait has a deadline, and every failure a name and a remedy."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Iterable
from contextlib import asynccontextmanager, suppress

from cell.control.faults import Fault, FaultError
from cell.inspection.capture import CannotInspect
from cell.records.errors import StorageError
from drivers.device import DeviceError

_REMEDIES = {
    "inference": "Press reset to restart it; if this repeats, see the log",
    "storage": "Check the data folder's disk and its free space, then press reset",
}
_DEVICE_REMEDY = "Check its power and cables, then press reset"


def is_being_cancelled() -> bool:
    """False if a CancelledError only leaked from a callee, where it would end a task unnoticed."""
    task = asyncio.current_task()
    return task is not None and task.cancelling() > 0


@asynccontextmanager
async def deadline(device: str, action: str, timeout_s: float | None) -> AsyncIterator[None]:
    """Raises DeviceError if the block is late, or fails with an error that names no remedy."""
    remedy = _REMEDIES.get(device, _DEVICE_REMEDY)
    limit = asyncio.timeout(timeout_s)
    try:
        async with limit:
            yield
    except (DeviceError, StorageError, CannotInspect):
        raise
    except asyncio.CancelledError:
        if is_being_cancelled():
            raise
        raise DeviceError(device, f"could not {action} (it gave up)", remedy) from None
    except Exception as error:
        if limit.expired():
            problem = f"did not {action} within {timeout_s:.3g} s"
            raise DeviceError(device, problem, remedy) from None
        raise DeviceError(device, f"could not {action} ({error!s})", remedy) from error


async def wait_at_most(awaited: Awaitable[object], timeout_s: float) -> None:
    """For a wait whose running out is no failure."""
    with suppress(TimeoutError):
        async with asyncio.timeout(timeout_s):
            await awaited


async def attempt_all(steps: Iterable[Awaitable[object]]) -> None:
    """Run every step to its end even if others fail, then raise all the failures together."""
    results = await asyncio.gather(*steps, return_exceptions=True)
    if errors := [result for result in results if isinstance(result, Exception)]:
        raise ExceptionGroup("several steps were attempted", errors)


def faults_of(error: BaseException) -> list[Fault]:
    """What an error means to the operator, first cause first."""
    match error:
        case BaseExceptionGroup():
            return [fault for each in error.exceptions for fault in faults_of(each)]
        case FaultError():
            return [error.fault]
        case CannotInspect():
            return [Fault(error.code, error.problem, error.remedy)]
        case StorageError():
            return [Fault("storage", error.problem, error.remedy)]
        case DeviceError():
            return [Fault(error.device, f"{error.device}: {error.problem}", error.remedy)]
    remedy = "Press reset; if this repeats, report it with the log"
    return [Fault("internal", f"Unexpected error in the daemon: {error!r}", remedy)]

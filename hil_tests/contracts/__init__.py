"""The checks that every driver of an interface passes: simulated, emulated or on hardware."""

from collections.abc import Awaitable

from drivers.device import DeviceError


async def require_refusal(attempt: Awaitable[object], what: str) -> None:
    try:
        await attempt
    except DeviceError:
        return
    raise AssertionError(f"{what} raised no error")

"""Waits in real time for what another process or thread does."""

import asyncio

PATIENCE_S = 60


async def until(condition):
    async with asyncio.timeout(PATIENCE_S):
        while not (found := condition()):  # noqa: ASYNC110 - other processes send no event
            await asyncio.sleep(0.02)
    return found

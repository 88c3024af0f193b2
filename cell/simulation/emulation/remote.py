"""The emulated rig's hands, lent to another program through a socket in its folder."""

import asyncio
import json
import os
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from pathlib import Path

from cell.simulation.emulation.console import Console, Reply

_NAME = "hands.sock"


@asynccontextmanager
async def lending(hands: Console, folder: Path) -> AsyncIterator[None]:
    """Each connection brings one command, and takes one JSON object away."""

    async def answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            with suppress(ConnectionError, ValueError):
                reply = await hands.do((await reader.readline()).decode(errors="replace"))
                writer.write(json.dumps(reply).encode() + b"\n")
        finally:
            writer.close()

    with _short_path(folder) as path:
        server = await asyncio.start_unix_server(answer, path)
    try:
        yield
    finally:
        server.close()
        (folder / _NAME).unlink(missing_ok=True)


async def ask(folder: Path, command: str) -> Reply:
    """Raises OSError if no rig is served from this folder."""
    with _short_path(folder) as path:
        reader, writer = await asyncio.open_unix_connection(path)
    try:
        writer.write(f"{command}\n".encode())
        if not (line := await reader.readline()):
            raise ConnectionResetError("the emulated rig has ended")
    finally:
        writer.close()
    reply: Reply = json.loads(line)
    return reply


@contextmanager
def _short_path(folder: Path) -> Iterator[str]:
    """A socket's address holds only 107 bytes, which a folder's path can exceed."""
    descriptor = os.open(folder, os.O_PATH)
    try:
        yield f"/proc/self/fd/{descriptor}/{_NAME}"
    finally:
        os.close(descriptor)

"""One run of `cell emulate`: serve the rig, write its settings, and obey until told to end."""

import asyncio
import fcntl
import json
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml

from cell.daemon.keyboard import raw_lines
from cell.simulation.emulation.console import Console, Reply
from cell.simulation.emulation.remote import lending
from cell.simulation.emulation.rig import EmulatedRig

_HEADER = "# Written by `cell emulate`, afresh at each start. Use --set to change a value.\n"
# A frame is rendered on demand, on a PC that is busy with everything else.
_HARDWARE_TESTS = {"frames": 20, "dropped_percent": 10, "frame_delay_s": 1.5, "returns": 2}


class FolderError(Exception):
    pass


@contextmanager
def holding(folder: Path) -> Iterator[Path]:
    """Yields the path of the settings file, which must not be a person's own."""
    config = folder / "cell.yaml"
    folder.mkdir(parents=True, exist_ok=True)
    if config.exists() and not config.read_bytes().startswith(_HEADER.encode()):
        raise FolderError(f"{config} was not written by `cell emulate`. Choose another --dir")
    with (folder / "emulator.lock").open("a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise FolderError(f"{folder} is in use by another `cell emulate`") from None
        yield config


async def serve(
    rig: EmulatedRig, config: Path, settings: dict[str, Any], show: Callable[[Reply], None]
) -> None:
    """Ends at a signal or `quit`. `settings` are those besides the devices'."""
    ending = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        asyncio.get_running_loop().add_signal_handler(number, ending.set)
    async with rig.serving(), lending(rig.hands, config.parent):
        _write(config, settings | rig.device_settings() | {"hardware_tests": _HARDWARE_TESTS})
        show({"config": str(config)})
        async with asyncio.TaskGroup() as group:
            typing = group.create_task(_obey_typing(rig.hands, show, ending))
            await ending.wait()
            typing.cancel()


def _write(config: Path, settings: dict[str, Any]) -> None:
    unshared = json.loads(json.dumps(settings))  # A list that is used twice would become an alias.
    text = yaml.safe_dump(unshared, sort_keys=False, default_flow_style=None, width=100)
    config.write_text(_HEADER + text)


async def _obey_typing(
    hands: Console, show: Callable[[Reply], None], ending: asyncio.Event
) -> None:
    async for line in raw_lines():
        if line.lower() == "quit":
            ending.set()
            return
        show(await hands.do(line or "look"))

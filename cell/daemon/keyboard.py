"""Reset, start and stop from standard input: keys on a terminal, and lines otherwise."""

import asyncio
import os
import sys
import termios
import tty
from collections.abc import AsyncIterator
from contextlib import suppress

import structlog

from cell.control.faults import FaultError
from cell.control.sequencer import Sequencer
from cell.control.state_machine import Command

log = structlog.get_logger()

KEYS = "r reset   s start   x stop   q quit"
_COMMANDS = {"reset": Command.RESET, "start": Command.START, "stop": Command.STOP}
_WORDS = {"r": "reset", "s": "start", "x": "stop", " ": "stop", "q": "quit"}
_MAX_LINE_BYTES = 600
_PAUSE_AFTER_REFUSAL_S = 0.2


def has_terminal() -> bool:
    """False in a background job too, which would be suspended for touching its terminal."""
    if sys.stdin is None or not sys.stdin.isatty():
        return False
    try:
        return os.tcgetpgrp(sys.stdin.fileno()) == os.getpgrp()
    except OSError:
        return True  # Not our controlling terminal, so job control does not apply.


async def take_keys(sequencer: Sequencer) -> None:
    """Each key acts at once or not at all, like a button."""
    terminal = sys.stdin.fileno()
    mode = termios.tcgetattr(terminal)
    tty.setcbreak(terminal)
    try:
        while typed := await _read(terminal):
            # Function keys end in letters too, after an escape.
            for key in typed.partition(b"\x1b")[0].decode(errors="replace").lower():
                if key in _WORDS:
                    _obey(sequencer, _WORDS[key])
    finally:
        with suppress(termios.error):  # The terminal may have gone.
            termios.tcsetattr(terminal, termios.TCSANOW, mode)


async def take_lines(sequencer: Sequencer, last: bool) -> None:
    """Run a script. If it is the `last` source of commands, the cell shuts down after it.

    Every line but `stop` waits for the cell to come to rest, as a person would. That is why the
    settings refuse the keyboard in a cell with real axes.
    """
    async for line in typed_lines():
        if line != "stop":
            await sequencer.status.wait_for(lambda status: status.at_rest)
        if not _obey(sequencer, line):
            await asyncio.sleep(_PAUSE_AFTER_REFUSAL_S)
    if last:
        status = await sequencer.status.wait_for(lambda status: status.at_rest)
        if status.machine.fault:
            raise FaultError(status.machine.fault)
        sequencer.shut_down("standard input has ended")


def _obey(sequencer: Sequencer, word: str) -> bool:
    if word == "quit":
        sequencer.shut_down("quit")
        return False
    if word not in _COMMANDS:
        log.warning("unknown_command", typed=word, expected=[*_COMMANDS, "quit"])
        return False
    return sequencer.command(_COMMANDS[word], "keyboard") is None


async def typed_lines() -> AsyncIterator[str]:
    async for line in raw_lines():
        if line:
            yield line.lower()


async def raw_lines() -> AsyncIterator[str]:
    """Every line of standard input, stripped, without blocking the event loop."""
    pending, ended = b"", sys.stdin is None
    while not ended:
        chunk = await _read(sys.stdin.fileno())
        ended = not chunk
        *lines, pending = (pending[:_MAX_LINE_BYTES] + (chunk or b"\n")).split(b"\n")
        for line in lines:
            if line or not ended:
                yield line[:_MAX_LINE_BYTES].decode("utf-8-sig", "replace").strip()


async def _read(descriptor: int) -> bytes:
    """Empty at the end of input."""
    loop, readable = asyncio.get_running_loop(), asyncio.Event()
    try:
        loop.add_reader(descriptor, readable.set)
    except PermissionError:  # A plain file cannot be polled, and never blocks.
        loop.call_soon(readable.set)
    try:
        await readable.wait()
        return os.read(descriptor, 4096)
    except OSError:
        return b""
    finally:
        loop.remove_reader(descriptor)

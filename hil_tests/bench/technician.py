"""Who acts at the cell: a person who is prompted, or the simulated cell's hands."""

import itertools
import re
import sys
import termios
from collections.abc import Awaitable, Callable, Collection
from typing import Protocol

from cell.cli.output import tell
from cell.daemon.keyboard import raw_lines
from cell.simulation.console import Reply


class NotRun(Exception):
    """The technician declined, or gave no answer."""


class Technician(Protocol):
    """Each instruction comes with the `command` that has the simulated hands do the same."""

    present: bool

    async def confirm(self, motion: str) -> bool: ...

    async def act(self, instruction: str, command: str = "look") -> None:
        """Returns once it has been done."""

    async def cue(self, instruction: str, command: str) -> None:
        """For what must be done at once. The devices show when it has been."""

    async def lit(self, names: Collection[str]) -> frozenset[str]: ...

    async def label(self) -> str:
        """The text of a barcode that is at hand."""


class Person:
    present = True

    def __init__(self) -> None:
        self._lines = raw_lines()
        self._label = ""

    async def confirm(self, motion: str) -> bool:
        tell(f"\nMOTION: {motion}.")
        tell("Clear the cell, close the door, and keep a hand near the emergency stop.")
        return (await self._ask("Type yes to move, or anything else to skip")).lower() == "yes"

    async def act(self, instruction: str, command: str = "look") -> None:
        await self._ask(f"{instruction}, then press Enter")

    async def cue(self, instruction: str, command: str) -> None:
        tell(f"  NOW: {instruction}")

    async def lit(self, names: Collection[str]) -> frozenset[str]:
        """The person is not told what to expect."""
        spellings = {name.lower(): name for name in names}
        while True:
            typed = await self._ask(f"Type all that are lit, of {', '.join(names)}; or none")
            typed = re.sub(r"safe[ -]to[ -]load", "safe_to_load", typed.lower())
            words = set(re.findall(r"[\w-]+", typed))
            if words == {"none"}:
                return frozenset()
            if words and words <= spellings.keys():
                return frozenset(spellings[word] for word in words)

    async def label(self) -> str:
        while not self._label:
            self._label = await self._ask("Take a barcode label, and type the text printed on it")
        return self._label

    async def _ask(self, question: str) -> str:
        if sys.stdin and sys.stdin.isatty():
            termios.tcflush(sys.stdin, termios.TCIFLUSH)  # What was typed early answers nothing.
        print(f"  {question}: ", end="", file=sys.stderr, flush=True)
        answer = await anext(self._lines, None)
        if answer is None:
            tell("")
            raise NotRun("nobody answered the prompt")
        return answer


class Automaton:
    present = False

    def __init__(self, do: Callable[[str], Awaitable[Reply]]) -> None:
        self._do = do
        self._numbers = itertools.count(1)

    async def confirm(self, motion: str) -> bool:
        return True

    async def act(self, instruction: str, command: str = "look") -> None:
        reply = await self._do(command)
        assert "error" not in reply, reply["error"]

    async def cue(self, instruction: str, command: str) -> None:
        await self.act(instruction, command)

    async def lit(self, names: Collection[str]) -> frozenset[str]:
        return frozenset((await self._do("look"))["lit"])

    async def label(self) -> str:
        return f"HIL-{next(self._numbers)}"

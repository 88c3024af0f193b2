"""The plant's number for each kind of defect, and the bits that the MES and the PLC get."""

import re
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from cell.configuration.documents import SettingError
from cell.configuration.line import MAX_DEFECT_CODE, DefectCodeSettings
from cell.inspection.judgement import RELIEF_KINDS
from cell.inspection.paint_figures import ORANGE_PEEL
from models.data.images import DataError
from models.data.tables import Row, readings

_CODE_HEADINGS = ("code", "defect_code", "nio_code")
_NUMBER = re.compile(r"[+-]?\d+(?:[.,]\d+)?")
_WHOLE_NUMBER = re.compile(r"\+?(\d{1,9})(?:[.,]0{1,2})?")
_FILE = ("defect_codes", "file")
_RELIEF = {*RELIEF_KINDS, "form"}
_OPTIONAL_KINDS = {*_RELIEF, "gloss", "colour", ORANGE_PEEL, "unknown"} - {"dent"}
"""The cell reports these whatever the models know, and a plant's list need not have them."""


@dataclass(frozen=True)
class DefectCodes:
    by_kind: Mapping[str, int] = field(
        default_factory=lambda: {"scratch": 1, "lack_of_paint": 2, "dent": 3}
    )
    other: int | None = None

    def sent_as(self, kind: str) -> str:
        lacks_code = kind in _RELIEF and kind not in self.by_kind
        return "dent" if lacks_code and "dent" in self.by_kind else kind

    def code(self, kind: str) -> int | None:
        return self.by_kind.get(self.sent_as(kind), self.other)

    def bits(self, kinds: Iterable[str]) -> int:
        return sum(1 << code for code in set(map(self.code, kinds)) if code is not None)


def load_defect_codes(settings: DefectCodeSettings, kinds: Collection[str]) -> DefectCodes:
    """`kinds` are those that the cell's models can report. Raises SettingError."""
    path = settings.file
    if path is None:
        return DefectCodes(other=settings.other)
    listed = _listed_codes(path, settings.column)
    by_kind, required = {}, set(kinds) - _OPTIONAL_KINDS
    # Messages that still wait may name kinds that today's models do not.
    for kind in sorted({*kinds, *settings.names, *DefectCodes().by_kind}):
        name = settings.names.get(kind, kind)
        code = _code_of(name, listed, path)
        if code is not None:
            by_kind[kind] = code
        elif kind in settings.names or (kind in required and settings.other is None):
            raise SettingError(
                _FILE,
                f"{path} has no row named {name}. Add one, or give the file's name for it as "
                f"defect_codes.names.{kind}",
            )
    for kind in _OPTIONAL_KINDS - {*kinds, *settings.names}:
        # Words such as "form" may also name a group of rows, or a defect of another station.
        with suppress(SettingError):
            if (code := _code_of(kind, listed, path)) is not None:
                by_kind[kind] = code
    return DefectCodes(by_kind, settings.other)


def _code_of(name: str, listed: list[tuple[Row, str]], path: Path) -> int | None:
    spellings = {_plain(name) + plural for plural in ("", "s", "es")}
    found: dict[int, int] = {}
    for (line, cells), written in listed:
        if spellings.isdisjoint(map(_plain, cells)):
            continue
        number = _WHOLE_NUMBER.fullmatch(written)
        if number is None or int(number[1]) > MAX_DEFECT_CODE:
            raise SettingError(
                _FILE,
                f"{path}, line {line}: the code of {name} is {written!r:.40}. "
                f"Write a whole number from 0 to {MAX_DEFECT_CODE}",
            )
        found.setdefault(int(number[1]), line)
    if len(found) > 1:
        lines = " and ".join(map(str, found.values()))
        raise SettingError(_FILE, f"{path}, lines {lines}: {name} has several codes. Keep one")
    return next(iter(found), None)


def _listed_codes(path: Path, column: str | None) -> list[tuple[Row, str]]:
    """Each row, with the cell that holds its code."""
    try:
        tables = list(readings(path))
    except DataError as error:
        raise SettingError(_FILE, str(error)) from None
    headings = (_plain(column),) if column else _CODE_HEADINGS
    for rows in tables:
        for position, (_, cells) in enumerate(rows):
            at = [index for index, cell in enumerate(cells) if _plain(cell) in headings]
            if len(at) == 1 and sum(map(bool, cells)) > 1:
                return [(row, "".join(row[1][at[0] : at[0] + 1])) for row in rows[position + 1 :]]
    # Under an unknown heading a number might be a bit's value or a row number, not a code.
    for rows in () if column else tables:
        table = [row for row in rows if sum(map(bool, row[1])) > 1]
        numbers = [list(filter(_NUMBER.fullmatch, cells)) for _, cells in table]
        if table and all(len(found) == 1 for found in numbers):
            return [(row, found[0]) for row, found in zip(table, numbers, strict=True)]
    raise SettingError(
        _FILE,
        f"{path} needs defect names beside one column headed {column or 'code'}. "
        "If its codes have another heading, give that as defect_codes.column",
    )


def _plain(name: str) -> str:
    return "_".join(re.findall(r"[^\W_]+", name.casefold()))

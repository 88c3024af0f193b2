"""A recipe's versions, and the one way in which a running cell's recipe file is changed.

Saving keeps a version in the data folder, where nothing runs it. Writing puts it in the file.
"""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from functools import lru_cache
from pathlib import Path
from typing import Any

from pydantic import AwareDatetime, BaseModel, ConfigDict, JsonValue, ValidationError

from cell.configuration.documents import ConfigError, Problem
from cell.configuration.recipe import Recipe
from cell.configuration.recipe_text import edited, parsed, read_text
from cell.records import durable, lock
from cell.records.audit import audit_alterations, read_audit, write_audit
from cell.records.database import local_time, storable
from cell.records.errors import RESTORE, StorageError, storage_errors
from cell.records.reader import Records

FOLDER = "recipe-versions"
MAX_REASON_CHARS = 500
_SAVED, _WRITTEN = "recipe_saved", "recipe_written"
_FOUND_BY = "the file"
_MOST_CHANGES = 300
_SINGULAR = {"faces": "face", "zones": "zone", "lights": "light", "views": "view"}
_SHAPE = ("corners_mm", "centre_mm", "diameter_mm", "islands")
_LONGEST_VALUE = 300
_ALLOW_WRITING = (
    "Give its folder to the daemon's user. Under systemd, run `cell service install` again"
)


class StaleEditError(Exception):
    """The recipe is no longer what the edit started from. Nothing was stored."""


class Change(BaseModel):
    model_config = ConfigDict(frozen=True)

    place: str
    """Such as `face top, zone label`. Empty for the recipe as a whole."""
    key: str
    before: JsonValue
    after: JsonValue


class Version(BaseModel):
    model_config = ConfigDict(frozen=True)

    recipe: str
    number: int
    sha256: str
    """Of its text."""
    reason: str
    changes: tuple[Change, ...]
    """From what the file held, or for one that was found there, from what it held before."""
    more_changes: int = 0
    """Beyond those listed."""
    found: bool = False
    """It came into the file by other means, such as an editor."""
    # The audit trail fills in the rest.
    time: AwareDatetime | None = None
    actor: str = ""
    written_at: AwareDatetime | None = None
    """When it last went into the file."""
    written_by: str | None = None


@dataclass(frozen=True)
class RecipeState:
    """The file and its versions at one moment."""

    text: str
    recipe: Recipe
    versions: tuple[Version, ...]
    """Oldest first."""

    @property
    def sha256(self) -> str:
        return durable.sha256(self.text.encode())

    @property
    def stamp(self) -> str:
        """An edit quotes it. It changes with the file, and with every version."""
        return f"{len(self.versions)}-{self.sha256[:16]}"

    @property
    def last_written(self) -> Version | None:
        written = [each for each in self.versions if each.written_at]
        return written[-1] if written else None

    @property
    def in_file(self) -> Version | None:
        """None before the first save, and after an edit by other means."""
        last = self.last_written
        return last if last and last.sha256 == self.sha256 else None


class RecipeVersions:
    """Blocking, and safe beside other processes. Raises StorageError or ConfigError."""

    def __init__(self, data_dir: Path, file: Path) -> None:
        self._data_dir, self.file = data_dir, file
        self._folder = data_dir / FOLDER

    def read(self) -> RecipeState:
        text = self._file_text()
        recipe = _parsed(text, self.file)
        with Records.open(self._data_dir) as records:
            return RecipeState(text, recipe, _versions_in(records, recipe.name))

    def path_of(self, version: Version) -> Path:
        """A copy of the recipe, as `cell qualify --recipe-file` takes one."""
        return self._folder / f"{version.recipe}-{version.number}.yaml"

    def recipe_of(self, version: Version) -> Recipe:
        """Its paths are those that it would have in the recipe's own file."""
        with storage_errors(f"read version {version.number} of the recipe"):
            content = self.path_of(version).read_bytes()
        if durable.sha256(content) != version.sha256:
            raise StorageError(f"Version {version.number} of the recipe is damaged", RESTORE)
        return _parsed(content.decode(), self.file)

    def save(self, changed: Recipe, stamp: str, actor: str, reason: str) -> Version:
        """Keeps it as a version, and leaves the file alone. Raises StaleEditError too."""
        with self._changing(stamp) as (records, state):
            text = edited(state.text, self.file, state.recipe, changed)
            return self._save(records, state, text, actor, _checked(reason))

    def write(self, changed: Recipe, stamp: str, actor: str, reason: str) -> Version:
        """Puts it in the file, as a version of its own unless it is the newest one.

        The next start runs it, qualified or not. Raises StaleEditError too.
        """
        self.require_writable()
        with self._changing(stamp) as (records, state):
            text = edited(state.text, self.file, state.recipe, changed)
            version = state.versions[-1] if state.in_file else None
            if version is None or version.sha256 != durable.sha256(text.encode()):
                version = self._save(records, state, text, actor, _checked(reason))
            # An editor takes no lock, and checking a large recipe takes a while.
            if self._file_text() != state.text:
                raise StaleEditError(f"{self.file.name} was edited meanwhile")
            with storage_errors(f"write {self.file}"):
                durable.replace(self.file, text.encode(), keep_owner=True)
            details = {"recipe": state.recipe.name, "number": version.number}
            details |= {"file": str(self.file), "from": state.sha256, "to": version.sha256}
            write_audit(records.database, now := local_time(), actor, _WRITTEN, details)
        return version.model_copy(update={"written_at": now, "written_by": actor})

    def require_writable(self) -> None:
        """A file that was made read-only is meant to stay as it is."""
        file = self.file.resolve()
        if not (os.access(file.parent, os.W_OK) and os.access(file, os.W_OK)):
            raise StorageError(f"{self.file} may not be written", _ALLOW_WRITING)

    def _file_text(self) -> str:
        with storage_errors(f"read {self.file}"):
            return read_text(self.file)

    @contextmanager
    def _changing(self, stamp: str) -> Iterator[tuple[Records, RecipeState]]:
        with storage_errors("keep a version of the recipe"):
            durable.make_folder(self._folder)
            with (
                lock.turn(self._folder, writing=True),
                Records.open(self._data_dir, writable=True) as records,
            ):
                if (state := self.read()).stamp != stamp:
                    raise StaleEditError(_what_happened(state, stamp, self.file))
                yield records, state

    def _save(
        self, records: Records, state: RecipeState, text: str, actor: str, reason: str
    ) -> Version:
        recipe, number, last = _parsed(text, self.file), len(state.versions) + 1, state.last_written
        if recipe.name != state.recipe.name:
            raise ConfigError(Problem(str(self.file), ("name",), "a version cannot change it"))
        if state.in_file is None:
            changes = changes_between(self.recipe_of(last), state.recipe) if last else []
            why = "Edited outside the station" if last else "As it was before the first change"
            self._keep(records, state.text, number, _FOUND_BY, why, changes, found=True)
            number += 1
        changes = changes_between(state.recipe, recipe)
        return self._keep(records, text, number, actor, reason, changes)

    def _keep(
        self,
        records: Records,
        text: str,
        number: int,
        actor: str,
        reason: str,
        changes: Sequence[Change],
        found: bool = False,
    ) -> Version:
        version = Version(
            recipe=_parsed(text, self.file).name,
            number=number,
            sha256=durable.sha256(text.encode()),
            reason=reason,
            changes=tuple(changes[:_MOST_CHANGES]),
            more_changes=len(changes[_MOST_CHANGES:]),
            found=found,
        )
        durable.replace(self.path_of(version), text.encode())
        details = version.model_dump(mode="json", exclude_unset=True)
        write_audit(records.database, now := local_time(), actor, _SAVED, details)
        return version.model_copy(update={"time": now, "actor": actor})


_parsed = lru_cache(maxsize=8)(parsed)


def _checked(reason: str) -> str:
    if not 0 < len(reason.strip()) <= MAX_REASON_CHARS:
        message = f"Give a reason of 1 to {MAX_REASON_CHARS} characters"
        raise ConfigError(Problem("", (), message))
    return storable(reason.strip())


def _versions_in(records: Records, recipe: str) -> tuple[Version, ...]:
    written: dict[int, tuple[datetime, str]] = {}
    for action in (_SAVED, _WRITTEN):
        for problem in audit_alterations(records.database, action):
            raise StorageError(problem, RESTORE)
    for entry in read_audit(records.database, action=_WRITTEN):
        if entry.details["recipe"] == recipe:
            written[entry.details["number"]] = entry.time, entry.actor
    versions = []
    for entry in read_audit(records.database, action=_SAVED):
        if entry.details["recipe"] != recipe:
            continue
        found = (entry.time, entry.actor) if entry.details["found"] else (None, None)
        at, by = written.get(entry.details["number"], found)
        stamps = {"time": entry.time, "actor": entry.actor, "written_at": at, "written_by": by}
        try:
            versions.append(Version.model_validate({**entry.details, **stamps}))
        except ValidationError as error:
            problem = f"Audit entry {entry.id} is damaged, or of a newer format"
            raise StorageError(problem, "Use the version that wrote it") from error
    return tuple(versions)


def _what_happened(state: RecipeState, stamp: str, file: Path) -> str:
    if state.versions and (state.in_file or stamp.endswith(state.sha256[:16])):
        last = state.versions[-1]
        return f"{last.written_by or last.actor} changed the recipe meanwhile: {last.reason}"
    return f"{file.name} was edited meanwhile"


def changes_between(before: Recipe, after: Recipe) -> list[Change]:
    return list(_changes(before.model_dump(mode="json"), after.model_dump(mode="json"), (), ()))


def _changes(old: Any, new: Any, place: tuple[str, ...], key: tuple[str, ...]) -> Iterator[Change]:
    if old == new:
        return
    if key and key[-1] in ("sides", *_SINGULAR):
        olds, news = ({item["name"]: item for item in each or ()} for each in (old, new))
        for name in olds | news:
            within = (*place, f"{_SINGULAR[key[-1]]} {name}") if key[-1] in _SINGULAR else place
            if name not in olds or name not in news:
                happened = "added" if name in news else "removed"
                yield Change(place=", ".join(within), key="", before=None, after=happened)
            if name in news:
                yield from _changes(olds.get(name, {"name": name}), news[name], within, ())
    elif isinstance(old or {}, dict) and isinstance(new or {}, dict) and (old or new):
        old, new = old or {}, new or {}
        shaped = [name for name in _SHAPE if old.get(name) != new.get(name)]
        if shaped and len(old) > 1:
            yield Change(place=", ".join(place), key=".".join(key), before=None, after="reshaped")
        for name in (name for name in old | new if name not in _SHAPE):
            yield from _changes(old.get(name), new.get(name), place, (*key, name))
    else:
        before, after = (e if len(str(e)) < _LONGEST_VALUE else "…" for e in (old, new))
        yield Change(place=", ".join(place), key=".".join(key), before=before, after=after)

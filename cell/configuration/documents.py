"""Reads a YAML file into a validated model, and knows which line each value came from."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, TypeVar

import yaml
from pydantic import BaseModel, ValidationError

from cell.configuration.problems import ConfigError, Key, Problem, explain

__all__ = ["ConfigError", "Document", "load_document"]

MAX_FILE_BYTES = 1_000_000
MAX_VALUES = 100_000
"""Counted after aliases are expanded, since a small file can alias its way to billions."""
MAX_DEPTH = 32

_FOREIGN_KEYS = 3
_OVERRIDE = "--set"
_WHOLE_NUMBER = re.compile(r"0|-?[1-9][0-9]{0,17}")

Model = TypeVar("Model", bound=BaseModel)


def load_document(path: Path, model: type[Model], overrides: Iterable[str] = ()) -> Model:
    """Raises ConfigError with every problem. Paths that were given come back absolute."""
    return Document(path, overrides).validate(model)


class Document:
    """A YAML file with `section.key=value` overrides applied.

    The model, not YAML 1.1, decides what a scalar means: `010` is ten degrees rather than
    eight, and a face may be named `no`.
    """

    def __init__(self, path: Path, overrides: Iterable[str] = ()) -> None:
        self.path = path
        self._places: dict[Key, str] = {(): str(path)}
        self._problems: list[Problem] = []
        self._value_count = 0
        root = _compose(self._read(), str(path))
        self._content = {} if root is None else self._convert(root, (), overriding=False)
        for override in overrides:
            self._apply(override)

    def validate(self, model: type[Model]) -> Model:
        try:
            validated = model.model_validate(self._content)
        except ValidationError as error:
            self._refuse_another_kind(model)
            found = [explain(model, each) for each in error.errors()]
            # A list whose items are refused is also reported as too short, which would mislead.
            parents = {key[:depth] for key, _ in found for depth in range(len(key))}
            problems = [self.problem(key, text) for key, text in found if key not in parents]
            raise ConfigError(*self._problems, *problems) from None
        if self._problems:
            raise ConfigError(*self._problems)
        anchored: Model = self._anchor_paths(validated, ())
        return anchored

    def problem(self, key: Key, message: str) -> Problem:
        return Problem(self._place(key), key, message)

    def _refuse_another_kind(self, model: type[BaseModel]) -> None:
        """A recipe given as settings would get a page of advice, all of it misleading."""
        keys = self._content if isinstance(self._content, dict) else {}
        foreign = [key for key in keys if key.lower() not in model.model_fields]
        required = [name for name, field in model.model_fields.items() if field.is_required()]
        if len(foreign) >= _FOREIGN_KEYS and required and not set(required) & set(keys):
            message = f"not a {model.__name__.lower()} file, which has {', '.join(required)}"
            raise ConfigError(self.problem((), f"{message}. Check the path"))

    def _place(self, key: Key) -> str:
        while key not in self._places:
            key = key[:-1]
        return self._places[key]

    def _read(self) -> bytes:
        try:
            with self.path.open("rb") as file:
                content = file.read(MAX_FILE_BYTES + 1)
        except OSError as error:
            message = f"cannot be read ({error.strerror}). Check the path"
            raise ConfigError(self.problem((), message)) from None
        if len(content) > MAX_FILE_BYTES:
            raise ConfigError(self.problem((), f"larger than the limit, {MAX_FILE_BYTES} bytes"))
        return content

    def _convert(self, node: yaml.Node, key: Key, overriding: bool) -> Any:
        self._value_count += 1
        if self._value_count > MAX_VALUES or len(key) > MAX_DEPTH:
            limits = f"more than {MAX_VALUES} values or {MAX_DEPTH} levels. Check its aliases"
            raise ConfigError(self.problem((), limits))
        if isinstance(node, yaml.ScalarNode):
            return node.value if node.style else _scalar(node.value)
        entries: list[tuple[str | int, yaml.Node, yaml.Node]]
        if isinstance(node, yaml.SequenceNode):
            entries = [(index, item, item) for index, item in enumerate(node.value)]
        else:
            entries = [(str(name.value), name, item) for name, item in node.value]
        merged: dict[str | int, Any] = {}
        values: dict[str | int, Any] = {}
        for name, marker, item in entries:
            place = _OVERRIDE if overriding else f"{self.path}:{marker.start_mark.line + 1}"
            if name == "<<" and isinstance(item, yaml.MappingNode):
                merged |= self._convert(item, (*key, name), overriding)
            elif name in values:
                message = f"given twice, first at {self._place((*key, name))}. Remove one"
                self._problems.append(Problem(place, (*key, name), message))
            else:
                self._places[(*key, name)] = place
                values[name] = self._convert(item, (*key, name), overriding)
        return list(values.values()) if isinstance(node, yaml.SequenceNode) else merged | values

    def _apply(self, override: str) -> None:
        dotted, equals, text = (part.strip() for part in override.partition("="))
        if not equals or "" in dotted.split("."):
            self._problems.append(Problem(_OVERRIDE, (override,), "write it as section.key=value"))
            return
        key: Key = ()
        parent: Any = None
        value = self._content
        for name in dotted.split("."):
            if value is None and key:
                value = parent[key[-1]] = {}
                self._places[key] = _OVERRIDE
            parent = value
            if isinstance(parent, dict):
                key, value = (*key, name), parent.get(name)
            elif isinstance(parent, list) and name in map(str, range(len(parent))):
                key, value = (*key, int(name)), parent[int(name)]
            else:
                self._problems.append(Problem(_OVERRIDE, key, f"has no entry {name}"))
                return
        self._places = {k: place for k, place in self._places.items() if k[: len(key)] != key}
        self._places[key] = _OVERRIDE
        is_collection = text[:1] + text[-1:] in ("[]", "{}")
        node = _compose(text, f"{_OVERRIDE} {dotted}") if is_collection else None
        parent[key[-1]] = self._convert(node, key, overriding=True) if node else _scalar(text)

    def _anchor_paths(self, value: Any, key: Key) -> Any:
        """A path in the file is relative to the file; one on the command line, to the shell."""
        if isinstance(value, Path):
            folder = Path() if self._place(key) == _OVERRIDE else self.path.parent
            try:
                return (folder / value.expanduser()).resolve()
            except (RuntimeError, ValueError, OSError) as error:
                raise ConfigError(self.problem(key, f"not a usable path: {error}")) from None
        if isinstance(value, BaseModel):
            given = {name: item for name, item in value if name in value.model_fields_set}
            anchored = {name: self._anchor_paths(given[name], (*key, name)) for name in given}
            return value.model_copy(update=anchored)
        if isinstance(value, tuple):
            return tuple(self._anchor_paths(item, (*key, i)) for i, item in enumerate(value))
        return value


def _compose(content: bytes | str, source: str) -> yaml.Node | None:
    try:
        node: yaml.Node | None = yaml.compose(content, yaml.SafeLoader)
    except yaml.MarkedYAMLError as error:
        line = f":{error.problem_mark.line + 1}" if error.problem_mark else ""
        remedy = "Indent with spaces, write `key: value`, and close every bracket and quote"
        text = (error.problem_mark and error.problem_mark.buffer) or ""
        if (place := text.find("\N{NO-BREAK SPACE}")) >= 0:
            number = 1 + text.count("\n", 0, place)
            remedy += f". Line {number} has a no-break space: type a plain one"
        message = f"not valid YAML ({error.problem}). {remedy}"
        raise ConfigError(Problem(source + line, (), message)) from None
    except yaml.YAMLError:
        raise ConfigError(Problem(source, (), "not UTF-8 text. Save it as UTF-8")) from None
    except RecursionError:
        raise ConfigError(Problem(source, (), f"nested deeper than {MAX_DEPTH} levels")) from None
    return node


def _scalar(text: str) -> str | int | None:
    if text in ("", "~", "null", "Null", "NULL"):
        return None
    return int(text) if _WHOLE_NUMBER.fullmatch(text) else text

"""Reads a YAML file into a validated model, and says by line what is wrong with it."""

import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from difflib import SequenceMatcher, get_close_matches
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, TypeVar, Union, get_args, get_origin

import yaml
from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from cell.configuration.devices import settings_class
from cell.configuration.schema import NAME_PATTERN
from drivers.plugins import PluginError
from drivers.settings import DeviceSettings

Key = tuple[str | int, ...]
"""The way from a document's top to one value."""

_MAX_SHOWN = 50

MAX_FILE_BYTES = 1_000_000
MAX_VALUES = 100_000
"""Counted after aliases are expanded, since a small file can alias its way to billions."""
MAX_DEPTH = 32

_FOREIGN_KEYS = 3
_OVERRIDE = "--set"
_WHOLE_NUMBER = re.compile(r"0|-?[1-9][0-9]{0,17}")

Model = TypeVar("Model", bound=BaseModel)


@dataclass(frozen=True)
class Problem:
    place: str
    """A file, a file and line, or `--set`."""
    key: Key
    message: str

    def __str__(self) -> str:
        # A key may differ from a known one only by what cannot be seen.
        key = ".".join(step if step.isprintable() else repr(step) for step in map(str, self.key))
        return ": ".join(filter(None, (self.place, key, self.message)))


class ConfigError(Exception):
    """Settings, a recipe or a calibration cannot be used. Holds every problem found."""

    def __init__(self, *problems: Problem) -> None:
        super().__init__(*problems)
        self.problems = problems

    def __str__(self) -> str:
        if len(self.problems) == 1:
            return str(self.problems[0])
        lines = [f"{len(self.problems)} problems", *map(str, self.problems[:_MAX_SHOWN])]
        if len(self.problems) > _MAX_SHOWN:
            lines.append(f"and {len(self.problems) - _MAX_SHOWN} more")
        return "\n  ".join(lines)


class SettingError(Exception):
    """What the setting at `key` names cannot be used."""

    def __init__(self, key: Key, message: str) -> None:
        super().__init__(message)
        self.key = key


def suggest(word: object, choices: list[str]) -> str:
    typed = str(word).lower()
    if close := get_close_matches(typed, choices):
        # The quick ratio ignores order, so it favours the choice with two letters swapped.
        best = max(close, key=lambda choice: SequenceMatcher(a=typed, b=choice).quick_ratio())
        return f"Did you mean {best}?"
    return f"Choose from: {', '.join(choices)}"


def explain(model: type[BaseModel], error: ErrorDetails, content: Any = None) -> tuple[Key, str]:
    """The key that a validation error is about, and a message with a remedy."""
    key, siblings = _follow(model, error["loc"], content)
    given, context = error["input"], error.get("ctx", {})
    match error["type"]:
        case "extra_forbidden":
            return key, f"unknown key. {suggest(key[-1], siblings)}"
        case "missing":
            return key, "missing. Add it"
        case "union_tag_not_found":
            return (*key, context["discriminator"].strip("'")), "missing. Add it"
        case "union_tag_invalid":
            tag = "an empty value" if context["tag"] == "None" else context["tag"]
            choices = context["expected_tags"].replace("'", "").split(", ")
            advice = f"{tag} is unknown. {suggest(tag, choices)}"
            return (*key, context["discriminator"].strip("'")), advice
        case "value_error":
            return key, str(context["error"])
        case "literal_error" if key[-1:] == ("format_version",) and not isinstance(given, int):
            wanted = "should be a whole number, without quotes"
        case "literal_error" if key[-1:] == ("format_version",):
            return key, f"this release reads format {context['expected']}, not {given}. Upgrade it"
        case "string_pattern_mismatch" if context["pattern"] == NAME_PATTERN:
            wanted = "should be up to 64 of A-Z, a-z, 0-9, - and _, starting with a letter or digit"
        case "model_type" | "model_attributes_type" | "dict_type":
            wanted = "should hold `key: value` lines"
        case "tuple_type":
            wanted = "should be a list, such as [a, b]"
        case "path_type":
            wanted = "should be a path; write a number as ./1"
        case "too_short":
            return key, f"needs at least {context['min_length']} item(s)"
        case "too_long":
            return key, f"takes at most {context['max_length']} item(s)"
        case "float_parsing" | "int_parsing":
            number = "number" if error["type"] == "float_parsing" else "whole number"
            wanted = f"should be a plain {number}, with no unit or comma"
        case _:
            wanted = error["msg"].removeprefix("Input ").removeprefix("String ")
    return key, f"{wanted}, but is {_shown(given)}"


def _shown(given: object) -> str:
    """Not the items of a collection, where a password may have been put by mistake."""
    if isinstance(given, dict | list):
        return "a list" if isinstance(given, list) else "a set of `key: value` lines"
    return "empty" if given is None else format(repr(given), ".60")


def _follow(model: type[BaseModel], location: Key, content: Any) -> tuple[Key, list[str]]:
    """The location without pydantic's names for union members, and the keys allowed beside it."""
    key: list[str | int] = []
    siblings: list[str] = []
    annotation: Any = model
    for step in location:
        options = _options(annotation)
        if len(options) > 1:
            annotation = next((option for option in options if step in _tags(option)), Any)
            continue
        key.append(step)
        if fields := getattr(options[0], "model_fields", None):
            siblings = list(fields)
            annotation = fields[step].annotation if step in fields else Any
            if len(key) == 1:
                annotation = _as_its_driver_reads(annotation, str(step), content)
        else:
            annotation = [Any, *(item for item in get_args(options[0]) if item is not ...)][-1]
    return tuple(key), siblings


def _as_its_driver_reads(annotation: Any, section: str, content: Any) -> Any:
    """A device's keys are those of the driver that its section names."""
    first = _options(annotation)[0]
    if isinstance(first, type) and issubclass(first, DeviceSettings):
        with suppress(PluginError, KeyError, TypeError):
            return settings_class(section, content[section]["driver"])
    return annotation


def _options(annotation: Any) -> list[Any]:
    if get_origin(annotation) is Annotated:
        return _options(get_args(annotation)[0])
    if get_origin(annotation) in (Union, UnionType):
        members = (member for member in get_args(annotation) if member is not NoneType)
        return [option for member in members for option in _options(member)]
    return [annotation]


def _tags(option: Any) -> list[object]:
    annotations = [field.annotation for field in getattr(option, "model_fields", {}).values()]
    return [tag for each in annotations if get_origin(each) is Literal for tag in get_args(each)]


def load_document(path: Path, model: type[Model], overrides: Iterable[str] = ()) -> Model:
    """Raises ConfigError with every problem. Paths that were given come back absolute."""
    return Document(path, overrides).validate(model)


class Document:
    """A YAML file with `section.key=value` overrides applied.

    The model, not YAML 1.1, decides what a scalar means: `010` is ten degrees rather than
    eight, and a face may be named `no`.
    """

    def __init__(
        self, path: Path, overrides: Iterable[str] = (), content: bytes | None = None
    ) -> None:
        """`content` stands in for what the file holds."""
        self.path = path
        self._places: dict[Key, str] = {(): str(path)}
        self._problems: list[Problem] = []
        self._value_count = 0
        root = _compose(self._read(content), str(path))
        self._content = {} if root is None else self._convert(root, (), overriding=False)
        for override in overrides:
            self._apply(override)

    def validate(self, model: type[Model]) -> Model:
        try:
            validated = model.model_validate(self._content)
        except ValidationError as error:
            self._refuse_another_kind(model)
            found = [explain(model, each, self._content) for each in error.errors()]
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

    def _read(self, content: bytes | None) -> bytes:
        try:
            if content is None:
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

"""What is wrong with a configuration, in words that say how to put it right."""

from dataclasses import dataclass
from difflib import SequenceMatcher, get_close_matches
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic import BaseModel
from pydantic_core import ErrorDetails

from cell.configuration.schema import NAME_PATTERN

Key = tuple[str | int, ...]
"""The way from a document's top to one value."""

_MAX_SHOWN = 50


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


def explain(model: type[BaseModel], error: ErrorDetails) -> tuple[Key, str]:
    """The key that a validation error is about, and a message with a remedy."""
    key, siblings = _follow(model, error["loc"])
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


def _follow(model: type[BaseModel], location: Key) -> tuple[Key, list[str]]:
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
        else:
            annotation = [Any, *(item for item in get_args(options[0]) if item is not ...)][-1]
    return tuple(key), siblings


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

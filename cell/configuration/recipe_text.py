"""A recipe as YAML. A change touches only its own values, so that comments and layout stay."""

import re
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from cell.configuration.documents import MAX_DEPTH, ConfigError, Document, Problem
from cell.configuration.recipe import Recipe

_FIRST = ("format_version", "name", "face")
_LAST = ("holes", "curved", "coarse", "hidden", "edges", "not_inspected", "mesh")
_WIDTH = 100


class _Dumper(yaml.SafeDumper):
    def represent_list(self, data: Any) -> yaml.SequenceNode:
        """Numbers and points run along the line."""
        is_edges = data and isinstance(data[0], list) and isinstance(data[0][0], list)
        flows = not is_edges and not any(isinstance(item, dict) for item in data)
        return self.represent_sequence("tag:yaml.org,2002:seq", data, flow_style=flows)

    def ignore_aliases(self, data: Any) -> bool:
        return True


_Dumper.add_representer(list, _Dumper.represent_list)


def content_of(recipe: Recipe) -> dict[str, Any]:
    """What its file states."""
    return dict(_tidied(recipe.model_dump(mode="json", exclude_unset=True)))


def as_yaml(content: object) -> str:
    return yaml.dump(content, Dumper=_Dumper, sort_keys=False, width=_WIDTH, allow_unicode=True)


def read_text(path: Path) -> str:
    """With its own line ends. Raises OSError or ConfigError."""
    try:
        return path.read_bytes().decode()
    except UnicodeDecodeError:
        raise ConfigError(Problem(str(path), (), "not UTF-8 text. Save it as UTF-8")) from None


def parsed(text: str, path: Path) -> Recipe:
    """As if that file held this text. Raises ConfigError."""
    return Document(path, content=text.encode()).validate(Recipe)


def edited(text: str, path: Path, before: Recipe, wanted: Recipe) -> str:
    """`text` holds `before`. What is returned is proved to hold `wanted`. Raises ConfigError."""
    newline = "\r\n" if "\r\n" in text else "\n"
    text = _Editor(text.replace(newline, "\n")).changed(content_of(before), content_of(wanted))
    text = text.replace("\n", newline)
    if parsed(text, path).model_dump() != wanted.model_dump():
        message = "this change cannot be written into the file's layout. Make it by hand"
        raise ConfigError(Problem(str(path), (), message))
    return text


def _tidied(value: Any) -> Any:
    """Names first and bulky geometry last. No edges is not the same as none stated."""
    if isinstance(value, list):
        return [_tidied(item) for item in value]
    if not isinstance(value, dict):
        return value
    keys = [
        key for key, item in value.items() if item is not None and (item != [] or key == "edges")
    ]
    keys.sort(key=lambda key: (key in _LAST) - (key in _FIRST))
    return {key: _tidied(value[key]) for key in keys}


class _Alias(yaml.Node):
    """Its value is the node that it stands for."""


class _Composer(yaml.SafeLoader):
    """Keeps each alias, with its own place in the text."""

    def __init__(self, text: str) -> None:
        super().__init__(text)
        self.aliases: list[_Alias] = []

    def compose_node(self, parent: Any, index: Any) -> Any:
        event: Any = self.peek_event()  # type: ignore[no-untyped-call]
        node, marks = super().compose_node(parent, index), (event.start_mark, event.end_mark)
        if not isinstance(event, yaml.AliasEvent):
            return node
        self.aliases.append(_Alias("", node, *marks))
        return self.aliases[-1]


class _Splice(NamedTuple):
    start: int
    end: int
    text: str = ""


class _Editor:
    def __init__(self, text: str) -> None:
        self._text = text

    def changed(self, old: Any, new: Any) -> str:
        for _ in range(MAX_DEPTH):
            composer = _Composer(self._text)
            splices = list(self._edits(composer.get_single_node(), old, new))
            # A change under an anchor would also reach every place that repeats it.
            shared = [
                self._spelt_out(alias)
                for alias in composer.aliases
                if self._spelt_out(alias) in splices or self._touches(splices, alias.value)
            ]
            for start, end, text in sorted(shared or splices, key=lambda s: s[:2])[::-1]:
                self._text = self._text[:start] + text + self._text[end:]
            if not shared:
                break
        return self._text

    def _touches(self, splices: list[_Splice], node: yaml.Node) -> bool:
        end = self._end(node) if _flows(node) else self._line_end(self._end(node))
        return any(each.start <= end and node.start_mark.index <= each.end for each in splices)

    def _spelt_out(self, alias: _Alias) -> _Splice:
        return _Splice(alias.start_mark.index, alias.end_mark.index, _literal(alias))

    def _edits(self, node: Any, old: Any, new: Any) -> Iterator[_Splice]:
        """Of a node for which `_is_editable` holds."""
        if isinstance(node, _Alias):
            yield self._spelt_out(node)
        elif isinstance(new, dict):
            yield from self._in_mapping(node, old, new)
        else:
            yield from self._in_list(node, old, new)

    def _in_mapping(self, node: Any, old: dict[str, Any], new: dict[str, Any]) -> Iterator[_Splice]:
        gone, added = [], {key: new[key] for key in new if new[key] != old.get(key)}
        for number, (key, value) in enumerate(node.value):
            if key.value in old and key.value not in new:
                gone.append(number)
            elif key.value in added:
                before, after = old.get(key.value), added.pop(key.value)
                if _is_editable(value, before, after):
                    yield from self._edits(value, before, after)
                elif node.flow_style or (_flows(value) and _is_short(after)):
                    yield _Splice(key.end_mark.index, self._end(value), f": {_in_line(after)}")
                else:
                    text = _indented({key.value: after}, key.start_mark.column).lstrip()
                    yield _Splice(key.start_mark.index, self._end(value), text)
        spans = [(key.start_mark.index, self._end(value)) for key, value in node.value]
        yield from self._regrouped(node, spans, gone, added)

    def _in_list(self, node: Any, old: list[Any], new: list[Any]) -> Iterator[_Splice]:
        places = _places_kept(old, new)
        for number, after in zip(places, new, strict=False):
            item = node.value[number]
            if old[number] == after:
                continue
            if _is_editable(item, old[number], after):
                yield from self._edits(item, old[number], after)
            else:
                yield _Splice(item.start_mark.index, self._end(item), _in_line(after))
        spans = [(self._item_start(node, item), self._end(item)) for item in node.value]
        gone = [number for number in range(len(old)) if number not in places]
        yield from self._regrouped(node, spans, gone, new[len(places) :])

    def _regrouped(
        self, node: Any, spans: list[tuple[int, int]], gone: list[int], added: Any
    ) -> Iterator[_Splice]:
        """Takes entries out of a collection that keeps at least one, and appends others."""
        last_kept = max(set(range(len(spans))) - set(gone))
        for number in gone:
            start, end = spans[number]
            if not node.flow_style:
                line = self._line_start(start)
                is_alone = not self._text[line:start].strip()
                yield _Splice(line - 1 if is_alone else start, self._line_end(end))
            elif number < last_kept:
                yield _Splice(start, spans[number + 1][0])
            else:
                yield _Splice(spans[number - 1][1], end)
        start, end = spans[-1]
        if added and node.flow_style:
            yield _Splice(end, end, f", {_in_line(added)[1:-1]}")
        elif added:
            text = _indented(added, start - self._line_start(start))
            yield _Splice(self._line_end(end), self._line_end(end), f"\n{text}")

    def _item_start(self, node: Any, item: yaml.Node) -> int:
        """With its dash."""
        start = int(item.start_mark.index)
        if node.flow_style:
            return start
        dashes = re.compile(r"^ *(-)(?=\s)", re.MULTILINE)
        first = self._line_start(node.start_mark.index)
        return max((each.start(1) for each in dashes.finditer(self._text, first, start)), default=0)

    def _end(self, node: yaml.Node) -> int:
        """A block's own end mark lies beyond the comments that follow it."""
        if _flows(node):
            return len(self._text[: node.end_mark.index].rstrip())
        last = node.value[-1]
        return self._end(last[1] if isinstance(node, yaml.MappingNode) else last)

    def _line_start(self, index: int) -> int:
        return self._text.rfind("\n", 0, index) + 1

    def _line_end(self, index: int) -> int:
        end = self._text.find("\n", index)
        return end if end >= 0 else len(self._text)


def _flows(node: yaml.Node) -> bool:
    return not isinstance(node, yaml.CollectionNode) or bool(node.flow_style)


def _is_editable(node: yaml.Node, old: Any, new: Any) -> bool:
    """Entry by entry, so that some stay. Anything else is written anew."""
    if isinstance(node, _Alias):
        return _is_editable(node.value, old, new)
    if isinstance(node, yaml.MappingNode) and isinstance(old, dict) and isinstance(new, dict):
        own = {key.value for key, _ in node.value}
        return bool(own & new.keys()) and not ("<<" in own and old.keys() - new.keys())
    are_lists = isinstance(node, yaml.SequenceNode) and old and isinstance(new, list)
    return bool(are_lists and isinstance(old[0], dict) and _places_kept(old, new))


def _places_kept(old: list[Any], new: list[Any]) -> list[int]:
    """Where the first of the new items are among the old, by name, while their order holds."""
    names, places = [item.get("name") for item in old], [-1]
    for item in new:
        if item.get("name") not in names[places[-1] + 1 :]:
            break
        places.append(names.index(item.get("name"), places[-1] + 1))
    return places[1:]


def _literal(node: yaml.Node) -> str:
    if isinstance(node, _Alias):
        return _literal(node.value)
    if isinstance(node, yaml.ScalarNode):
        is_plain = not node.style and re.fullmatch(r"[\w.+~-]*", node.value)
        return str(node.value) if is_plain else _in_line(node.value)
    if isinstance(node, yaml.SequenceNode):
        return f"[{', '.join(map(_literal, node.value))}]"
    return "{" + ", ".join(f"{key.value}: {_literal(value)}" for key, value in node.value) + "}"


def _is_short(value: Any) -> bool:
    return not isinstance(value, dict | list) or len(_in_line(value)) < _WIDTH


def _in_line(value: Any) -> str:
    text = yaml.safe_dump(
        [_whole(value)], default_flow_style=True, sort_keys=False, width=1e9, allow_unicode=True
    )
    return text.strip()[1:-1]


def _indented(value: Any, columns: int) -> str:
    return textwrap.indent(as_yaml(_whole(value)), " " * columns).rstrip()


def _whole(value: Any) -> Any:
    """30, as a person would type it, and not 30.0."""
    if isinstance(value, dict):
        return {key: _whole(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_whole(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value

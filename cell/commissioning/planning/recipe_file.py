"""Writes a recipe as YAML that a person can read and edit."""

import os
from itertools import count
from pathlib import Path
from typing import Any

import yaml

from cell.commissioning.files import replace_content
from cell.configuration.documents import ConfigError, load_document
from cell.configuration.recipe import Recipe
from cell.control.paths import PlanError

_FIRST, _LAST = ("format_version", "name", "face"), ("hidden", "edges", "not_inspected")


class _Dumper(yaml.SafeDumper):
    def represent_list(self, data: Any) -> yaml.SequenceNode:
        """Numbers and points run along the line."""
        is_edges = data and isinstance(data[0], list) and isinstance(data[0][0], list)
        flows = not is_edges and not any(isinstance(item, dict) for item in data)
        return self.represent_sequence("tag:yaml.org,2002:seq", data, flow_style=flows)


_Dumper.add_representer(list, _Dumper.represent_list)


def write_recipe(recipe: Recipe, path: Path, heading: str) -> Path | None:
    """Replaces the file in one step. Returns where the earlier one is kept, if there was one."""
    content = {"format_version": 1} | recipe.model_dump(mode="json", exclude_unset=True)
    content["models"] = os.path.relpath(recipe.models, path.resolve().parent)
    text = yaml.dump(
        _tidied(content), Dumper=_Dumper, sort_keys=False, width=100, allow_unicode=True
    )
    data, trial = f"# {heading}\n{text}".encode(), path.with_name(f".{path.name}.trial")
    try:
        trial.write_bytes(data)
        load_document(trial, Recipe)
    except ConfigError as error:
        raise PlanError(f"The recipe would not load, so it was not written: {error}") from None
    finally:
        trial.unlink(missing_ok=True)
    earlier = None
    if path.exists():
        names = (path.with_name(f"{path.name}.{n}.bak") for n in count(1))
        earlier = next(name for name in names if not name.exists())
        replace_content(earlier, path.read_bytes())
    replace_content(path, data)
    return earlier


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

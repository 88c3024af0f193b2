"""Everything on which a verdict rests, as one hash for each aspect."""

import json
from collections.abc import Mapping
from typing import Any

from cell.configuration.calibration import Calibration
from cell.configuration.recipe import Recipe
from cell.records.durable import sha256

Fingerprint = Mapping[str, str]

_WITHOUT_EFFECT = {"name", "models", "cad", "qualification"}


def fingerprint_of(recipe: Recipe, calibration: Calibration | None, bundle: str) -> Fingerprint:
    """Any key of a recipe that is not named here counts among its views."""
    rest = recipe.model_dump(mode="json", exclude=_WITHOUT_EFFECT)
    lights = [rest.pop("lights"), rest["placement"].pop("light")]
    limits = [rest.pop("kind_confidence")]
    for side in rest["sides"]:
        del side["instruction"]
        for face in side["faces"]:
            limits += [face.pop(key) for key in ("limits", "zones", "edge_margin_mm", "min_views")]
    return {
        "bundle": bundle,
        "calibration": hash_of(calibration and calibration.model_dump(mode="json")),
        "views": hash_of(rest),
        "lights": hash_of(lights),
        "limits": hash_of(limits),
        "criteria": hash_of(recipe.qualification.model_dump(mode="json")["criteria"]),
    }


def changes(before: Fingerprint, now: Fingerprint) -> list[str]:
    return [aspect for aspect in now if before.get(aspect) != now[aspect]]


def hash_of(document: Any) -> str:
    return sha256(json.dumps(document, sort_keys=True).encode())

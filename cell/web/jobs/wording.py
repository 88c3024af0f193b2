"""Refusals and warnings name a command's options. A page has controls in their place."""

import re

from cell.configuration.documents import ConfigError
from cell.daemon.configuration import RequestError
from cell.inspection.capture import CannotInspect
from cell.qualification.kept_runs import LOAD_AGAIN
from cell.records.errors import StorageError
from drivers.device import DeviceError
from models.data.images import DataError
from models.runtime.bundle import BundleError

REFUSALS = (
    BundleError,
    CannotInspect,
    ConfigError,
    DataError,
    DeviceError,
    RequestError,
    StorageError,
)
"""Their messages say why, and what to do."""
SIMULATED = "Its networks or its reference know only simulated parts: a real camera refuses it"

_IN_PLACE_OF = {
    re.escape(LOAD_AGAIN): "Run the known parts at the cell, on the Models page",
    r"load the parts again, without --replay": "run the known parts at the cell again",
    r"say so with --unseen": "tick the box that says so",
    r"write limits-\w+ beside it in a column named confirmed": "tick it as confirmed",
    r"Run `cell qualify[^`]*` first": "Qualify it first",
    r"Run `cell learn`( for this recipe)?": "Learn from good parts again",
    r"Use `cell train --good-only`": "Train from reviews instead",
    r" ?With good parts alone, use --good-only\.": " Review and label more rejected parts",
    r" ?Make one with `cell train`\.": "",
    r"If they have no flaw, run `cell annotate.* at the station": "Review and label some parts",
    r"Name other networks with --models": "Start from other networks",
    r"--labelled would": "The drawn flaws would",
    r"Name (parts that have it|those) with --labelled": "Add the flaws drawn in reviews",
    r"--minutes is 0": "it was given no minutes",
    r"--minutes (\d+)": r"\1 minutes",
    r"--minutes": "minutes",
    r"could not be downloaded \(\w+\)": "are not on this PC, and the station downloads nothing",
    r"with --trunk-weights": "in the setting inference.trunk_weights",
}


def for_a_page(message: object) -> str:
    text = str(message)
    for option, control in _IN_PLACE_OF.items():
        text = re.sub(option, control, text)
    return re.sub(r"^[a-z](?=[a-z]* )", lambda first: first[0].upper(), text)

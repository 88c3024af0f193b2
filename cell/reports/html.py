"""How every HTML page is filled: all values are escaped, and an undefined name is an error."""

import base64
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path

import jinja2

from cell.inspection.paint_figures import BANDS_MM, FIGURES, RELATIVE, tint


def templates(folder: Path, **filters: Callable[..., object]) -> jinja2.Environment:
    """Those in `folder`. A report that is one file, with no script, extends `standalone.html`."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader([folder, Path(__file__).parent]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.globals["version"] = version("inspection-cell")
    environment.globals |= {
        "PAINT_FIGURES": FIGURES,
        "PEEL_BANDS_MM": BANDS_MM,
        "PAINT_IS_RELATIVE": RELATIVE,
    }
    environment.filters |= {"jpeg_uri": _jpeg_uri, "tint": tint, **filters}
    return environment


def _jpeg_uri(jpeg: bytes) -> str:
    return f"data:image/jpeg;base64,{base64.b64encode(jpeg).decode()}"

"""Fills the pages' templates. Everything that goes into one is escaped."""

from pathlib import Path

import jinja2
from starlette.requests import Request
from starlette.responses import HTMLResponse

from cell.records.accounts import Account, Role
from cell.records.wording import size_text, tolerated_text
from cell.web.viewing import assets
from cell.web.viewing.charts import Axes
from cell.web.viewing.heat_maps import MAX_DEFECTS


def _plainly(value: object) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{name}: {_plainly(each)}" for name, each in value.items())
    if isinstance(value, bool):
        return "yes" if value else "no"
    return ", ".join(map(_plainly, value)) if isinstance(value, list) else str(value)


_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).parents[1] / "templates"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_TEMPLATES.globals |= {"Axes": Axes, "MAX_DEFECTS": MAX_DEFECTS, "static": assets.ADDRESS}
_TEMPLATES.filters |= {
    "words": lambda name: name.replace("_", " "),
    "plainly": _plainly,
    "size": size_text,
    "tolerated": tolerated_text,
    "moment": lambda time: f"{time:%Y-%m-%d %H:%M:%S}",
}


def compile_templates() -> None:
    """So that no page's first visitor waits for it."""
    for name in _TEMPLATES.list_templates():
        _TEMPLATES.get_template(name)


def render(
    request: Request, account: Account | None, page: str, status: int = 200, **values: object
) -> HTMLResponse:
    config = request.app.state.station.config
    html = _TEMPLATES.get_template(f"{page}.html").render(
        page=page,
        request=request,
        account=account,
        is_demo=config.ticket is not None,
        may_view=config.open_viewing or account is not None,
        may_review=account is not None and account.role.includes(Role.QUALITY),
        **values,
    )
    return HTMLResponse(html, status)

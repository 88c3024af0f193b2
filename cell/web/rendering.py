"""The pages' templates, scripts and styles."""

import hashlib
from pathlib import Path
from typing import NamedTuple

from starlette.requests import Request
from starlette.responses import HTMLResponse, Response
from starlette.staticfiles import StaticFiles
from starlette.types import Scope

from cell.records.accounts import Account, Role
from cell.records.wording import size_text, tolerated_text
from cell.reports.html import templates
from cell.web.access.screen import looks_freely
from cell.web.trends import MAX_DEFECTS, Axes

_STATIC = Path(__file__).parent / "static"
_CONTENT = b"".join(file.read_bytes() for file in sorted(_STATIC.iterdir()))
STATIC_ADDRESS = f"/static/{hashlib.sha256(_CONTENT).hexdigest()[:12]}"
"""Changes with the files' content, so browsers may keep them."""


class NavigationLink(NamedTuple):
    label: str
    address: str
    pages: tuple[str, ...]
    needs: Role = Role.OPERATOR

    @property
    def hidden_from(self) -> list[Role]:
        """Not from a visitor, who is asked to sign in."""
        return [role for role in Role if not role.includes(self.needs)]


_NAVIGATION = (
    NavigationLink("Live", "/", ("live",)),
    NavigationLink("Review", "/review", ("queue", "review")),
    NavigationLink("History", "/history", ("history", "part")),
    NavigationLink("Trends", "/trends", ("trends",)),
    NavigationLink("Set-up", "/setup", ("setup",), Role.QUALITY),
    NavigationLink("Limits", "/limits", ("limits",), Role.QUALITY),
    NavigationLink("Models", "/models", ("models",), Role.QUALITY),
)


class StaticAssets(StaticFiles):
    def __init__(self) -> None:
        super().__init__(directory=_STATIC)

    async def get_response(self, path: str, scope: Scope) -> Response:
        response = await super().get_response(path, scope)
        response.headers["Cache-Control"] = "max-age=31536000, immutable"
        return response


def _plainly(value: object) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{name}: {_plainly(each)}" for name, each in value.items())
    if isinstance(value, bool):
        return "yes" if value else "no"
    return ", ".join(map(_plainly, value)) if isinstance(value, list) else str(value)


_TEMPLATES = templates(
    Path(__file__).parent / "templates",
    words=lambda name: name.replace("_", " "),
    plainly=_plainly,
    size=size_text,
    tolerated=tolerated_text,
    moment=lambda time: f"{time:%Y-%m-%d %H:%M:%S}",
)
_TEMPLATES.globals |= {"Axes": Axes, "MAX_DEFECTS": MAX_DEFECTS, "static": STATIC_ADDRESS}


def compile_templates() -> None:
    """So that no page's first visitor waits for it."""
    for name in _TEMPLATES.list_templates(["html"]):
        _TEMPLATES.get_template(name)


def render(
    request: Request, account: Account | None, page: str, status: int = 200, **values: object
) -> HTMLResponse:
    config = request.app.state.station.config
    html = _TEMPLATES.get_template(f"{page}.html").render(
        page=page,
        navigation=_NAVIGATION,
        request=request,
        account=account,
        is_demo=config.ticket is not None,
        may_view=account is not None or looks_freely(request, config),
        may_review=account is not None and account.role.includes(Role.QUALITY),
        **values,
    )
    return HTMLResponse(html, status)

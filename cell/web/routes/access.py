"""Signing in and out, users, and the audit trail."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from typing import Annotated

from fastapi import APIRouter, HTTPException, Query, Request, Response
from pydantic import BaseModel, Field

from cell.records.accounts import Account, Accounts, Role, plain_name
from cell.records.audit import AuditEntry, read_audit
from cell.records.database import LAST_ID
from cell.web.access.sessions import Throttled
from cell.web.messages import Strict
from cell.web.routes.parameters import (
    Anyone,
    AsAdmin,
    AsOperator,
    AsQuality,
    TheRecords,
    TheStation,
)
from cell.web.station import Station

router = APIRouter(prefix="/api", tags=["Access"])

AUDIT_PAGE_ROWS = 50
_AS_LISTED = "As listed. If the user has changed since, the request is refused."
_Typed = Annotated[str, Field(max_length=1000)]
Before = Annotated[int | None, Query(ge=0, le=LAST_ID, description="The last ID seen.")]


class Credentials(Strict):
    name: _Typed
    password: _Typed


class Ticket(Strict):
    ticket: _Typed = Field(description="From the link that `cell demo` prints.")


class User(BaseModel):
    name: str
    role: Role


class ListedUser(User):
    revision: str = Field(description="Changes with the role and the password.")


class NewUser(Credentials):
    role: Role


class UserChange(Strict):
    role: Role | None = None
    password: _Typed | None = None
    revision: _Typed | None = Field(default=None, description=_AS_LISTED)


class PasswordChange(Strict):
    current: _Typed
    password: _Typed


@router.post("/session")
def sign_in(
    proof: Credentials | Ticket, station: TheStation, request: Request, response: Response
) -> User:
    """Sets the session's cookie."""
    if isinstance(proof, Credentials):
        account = _verified(station, proof.name, proof.password, request)
    elif visitor := station.sessions.redeem(proof.ticket):
        account = visitor
    else:
        raise HTTPException(403, "This link is from another run of the demo")
    _note(station, account.name, "signed_in", request)
    _begin_session(station, account, request, response)
    return User(name=account.name, role=account.role)


@router.get("/session")
def signed_in_user(account: AsOperator) -> User:
    """Who is signed in."""
    return User(name=account.name, role=account.role)


@router.delete("/session", status_code=204)
def sign_out(station: TheStation, account: Anyone, request: Request, response: Response) -> None:
    """Ends the session."""
    station.sessions.end(request.cookies.get(station.cookie, ""))
    response.delete_cookie(station.cookie)
    if account:
        _note(station, account.name, "signed_out", request)


@router.put("/session/password", status_code=204)
def change_own_password(
    change: PasswordChange,
    station: TheStation,
    account: AsOperator,
    request: Request,
    response: Response,
) -> None:
    """Ends this user's other sessions."""
    _verified(station, account.name, change.current, request)
    with _accounts(station) as accounts:
        accounts.set_password(account.name, change.password, account.name)
        _begin_session(station, accounts.require(account.name), request, response)


@router.get("/users")
def list_users(_: AsAdmin, records: TheRecords) -> list[ListedUser]:
    """Needs the admin role, as do changes to users."""
    users = Accounts(records.database).all()
    return [ListedUser(name=each.name, role=each.role, revision=each.revision) for each in users]


@router.post("/users", status_code=204)
def add_user(user: NewUser, station: TheStation, admin: AsAdmin) -> None:
    """Add a user."""
    with _accounts(station) as accounts:
        accounts.add(user.name, user.role, user.password, admin.name)


@router.patch("/users/{name}", status_code=204)
def change_user(name: str, change: UserChange, station: TheStation, admin: AsAdmin) -> None:
    """Set another user's role or password."""
    _refuse_self(name, admin)
    with _accounts(station) as accounts:
        accounts.change(name, admin.name, **dict(change))


@router.delete("/users/{name}", status_code=204)
def remove_user(
    name: str,
    station: TheStation,
    admin: AsAdmin,
    revision: Annotated[str | None, Query(description=_AS_LISTED)] = None,
) -> None:
    """Remove another user. The records keep the name."""
    _refuse_self(name, admin)
    with _accounts(station) as accounts:
        accounts.remove(name, admin.name, revision)


@router.get("/audit")
def audit_trail(_: AsQuality, records: TheRecords, before: Before = None) -> list[AuditEntry]:
    """Newest first, 50 at a time. Needs the quality role."""
    entries = read_audit(records.database, newest_first=True, after_id=before)
    return list(islice(entries, AUDIT_PAGE_ROWS))


@contextmanager
def _accounts(station: Station) -> Iterator[Accounts]:
    with station.records(writable=True) as records:
        yield Accounts(records.database)


def _refuse_self(name: str, admin: Account) -> None:
    # So that the last admin cannot lock everyone out.
    if plain_name(name) == admin.name:
        raise HTTPException(409, "Another admin must change or remove your account")


def _address(request: Request) -> str:
    return request.client.host if request.client else ""


def _verified(station: Station, name: str, password: str, request: Request) -> Account:
    try:
        if account := station.sessions.verify(name, password, _address(request)):
            return account
    except Throttled as error:
        raise HTTPException(429, str(error), {"Retry-After": str(error.wait_s)}) from None
    # What was typed as an unknown name may well be a password.
    known = station.sessions.stored(name)
    _note(station, known.name if known else "anonymous", "sign_in_failed", request)
    raise HTTPException(403, "The name or the password is wrong")


def _begin_session(station: Station, account: Account, request: Request, answer: Response) -> None:
    station.sessions.end(request.cookies.get(station.cookie, ""))
    secure = request.headers.get("origin", str(request.url)).startswith("https:")
    answer.set_cookie(station.cookie, station.sessions.begin(account), httponly=True, secure=secure)


def _note(station: Station, actor: str, action: str, request: Request) -> None:
    station.audit_or_log(actor, action, address=_address(request))

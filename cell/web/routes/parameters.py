"""What routes ask for by annotation: the station, the records, who is asking, and filters."""

from collections.abc import AsyncIterator, Callable, Iterator
from datetime import date, datetime
from typing import Annotated, Any, Literal

from fastapi import Depends, HTTPException, Path
from pydantic import AfterValidator, BaseModel, Field, model_validator
from starlette.requests import HTTPConnection

from cell.daemon.configuration import RequestError
from cell.inspection.judgement import Verdict
from cell.records.accounts import Account, Role
from cell.records.database import LAST_ID
from cell.records.reader import Records, Search
from cell.records.record import Record
from cell.records.replay import StoredInspection
from cell.web.access.screen import looks_freely
from cell.web.jobs.wording import for_a_page
from cell.web.spans import Span
from cell.web.station import Station
from models.data.images import DataError
from models.runtime.bundle import BundleError


async def _station(connection: HTTPConnection) -> Station:
    station: Station = connection.app.state.station
    return station


TheStation = Annotated[Station, Depends(_station)]


def account_of(connection: HTTPConnection, station: TheStation) -> Account | None:
    return station.sessions.account_of(connection.cookies.get(station.cookie, ""))


Anyone = Annotated[Account | None, Depends(account_of)]


async def may_view(connection: HTTPConnection, station: TheStation, account: Anyone) -> None:
    if account is None and not looks_freely(connection, station.config):
        raise HTTPException(401, "Sign in first")


def _holding(role: Role) -> Callable[[Account | None], Account]:
    def require(account: Anyone) -> Account:
        if account is None:
            raise HTTPException(401, "Sign in first")
        if not account.role.includes(role):
            raise HTTPException(403, f"This needs the role {role}, and you are {account.role}")
        return account

    return require


AsOperator = Annotated[Account, Depends(_holding(Role.OPERATOR))]
holds_quality = _holding(Role.QUALITY)
AsQuality = Annotated[Account, Depends(holds_quality)]
AsAdmin = Annotated[Account, Depends(_holding(Role.ADMIN))]
Id = Annotated[int, Path(ge=0, le=LAST_ID)]


async def refusals_for_a_page() -> AsyncIterator[None]:
    """For routes that call what the commands do, whose refusals name options."""
    try:
        yield
    except (RequestError, DataError, BundleError) as error:
        raise HTTPException(409, for_a_page(error)) from None


def _records(station: TheStation) -> Iterator[Records]:
    with station.records() as records:
        yield records


TheRecords = Annotated[Records, Depends(_records)]


def _record(inspection: Id, records: TheRecords) -> Record:
    if record := records.get(inspection):
        return record
    raise HTTPException(404, f"No inspection {inspection} has a verdict")


TheRecord = Annotated[Record, Depends(_record)]


def _stored(record: TheRecord, records: TheRecords) -> StoredInspection:
    return StoredInspection.load(records, record)


TheInspection = Annotated[StoredInspection, Depends(_stored)]


def _plausible(moment: date) -> date:
    if not 1971 <= moment.year <= 2999:
        raise ValueError("the year should be between 1971 and 2999")
    return moment.astimezone() if isinstance(moment, datetime) else moment


_Moment = Annotated[datetime, AfterValidator(_plausible)]


class _Form(BaseModel):
    """Query parameters, as forms send them: an empty field sets no condition."""

    @model_validator(mode="before")
    @classmethod
    def _without_blanks(cls, fields: dict[str, Any]) -> dict[str, Any]:
        trimmed = {name: v.strip() if isinstance(v, str) else v for name, v in fields.items()}
        return {name: value for name, value in trimmed.items() if value != ""}


class SearchFilter(_Form):
    part: str | None = Field(default=None, description="A whole part ID.")
    find: str | None = Field(
        default=None, description="A part ID's beginning, or the serial at its end, in any case."
    )
    since: _Moment | None = Field(default=None, description="The cell's time, unless it says.")
    until: _Moment | None = None
    verdict: Verdict | None = None
    kind: str | None = None
    recipe: str | None = None

    def search(self) -> Search:
        return Search(
            self.part, self.since, self.until, self.verdict, self.kind, self.recipe, self.find
        )


class PageFilter(SearchFilter):
    before: int | None = Field(default=None, ge=0, le=LAST_ID, description="The last ID seen.")
    limit: int = Field(default=50, ge=1, le=500)


class ExportFilter(SearchFilter):
    format: Literal["csv", "json", "xlsx"] = "csv"
    per_defect: bool = Field(default=False, description="A row for each defect.")


class TrendFilter(_Form):
    span: Span = Span.DAY
    until: Annotated[date, AfterValidator(_plausible)] | None = Field(
        default=None, description="The last day. Without it, the span ends now."
    )
    at: _Moment | None = Field(default=None, description="A moment in the last period, instead.")
    recipe: str | None = None
    kind: str | None = Field(default=None, description="Of the defects on the maps.")
    zone: str | None = Field(default=None, description="Whose paint is charted, if not the part's.")

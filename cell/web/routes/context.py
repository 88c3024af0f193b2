"""What routes ask for by annotation: the station, the records, and who is asking."""

from collections.abc import Callable, Iterator
from typing import Annotated

from fastapi import Depends, HTTPException, Path
from starlette.requests import HTTPConnection

from cell.records.accounts import Account, Role
from cell.records.database import LAST_ID
from cell.records.reader import Records
from cell.records.record import Record
from cell.records.replay import StoredInspection
from cell.web.station import Station


async def _station(connection: HTTPConnection) -> Station:
    station: Station = connection.app.state.station
    return station


TheStation = Annotated[Station, Depends(_station)]


def account_of(connection: HTTPConnection, station: TheStation) -> Account | None:
    return station.sessions.account_of(connection.cookies.get(station.cookie, ""))


Anyone = Annotated[Account | None, Depends(account_of)]


async def may_view(station: TheStation, account: Anyone) -> None:
    if account is None and not station.config.open_viewing:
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
AsQuality = Annotated[Account, Depends(_holding(Role.QUALITY))]
AsAdmin = Annotated[Account, Depends(_holding(Role.ADMIN))]
Id = Annotated[int, Path(ge=0, le=LAST_ID)]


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

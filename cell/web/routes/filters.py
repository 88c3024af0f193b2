"""Query parameters, as forms send them: an empty field sets no condition."""

from datetime import date, datetime
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, Field, model_validator

from cell.inspection.judgement import Verdict
from cell.records.database import LAST_ID
from cell.records.reader import Search
from cell.web.viewing.trends import Span


def _plausible(moment: date) -> date:
    if not 1971 <= moment.year <= 2999:
        raise ValueError("the year should be between 1971 and 2999")
    return moment.astimezone() if isinstance(moment, datetime) else moment


_Moment = Annotated[datetime, AfterValidator(_plausible)]


class _Form(BaseModel):
    @model_validator(mode="before")
    @classmethod
    def _without_blanks(cls, fields: dict[str, Any]) -> dict[str, Any]:
        trimmed = {name: v.strip() if isinstance(v, str) else v for name, v in fields.items()}
        return {name: value for name, value in trimmed.items() if value != ""}


class Filter(_Form):
    part: str | None = Field(default=None, description="A whole part ID.")
    since: _Moment | None = Field(default=None, description="The cell's time, unless it says.")
    until: _Moment | None = None
    verdict: Verdict | None = None
    kind: str | None = None
    recipe: str | None = None

    def search(self) -> Search:
        return Search(self.part, self.since, self.until, self.verdict, self.kind, self.recipe)


class PageFilter(Filter):
    before: int | None = Field(default=None, ge=0, le=LAST_ID, description="The last ID seen.")
    limit: int = Field(default=50, ge=1, le=500)


class ExportFilter(Filter):
    format: Literal["csv", "json"] = "csv"
    per_defect: bool = Field(default=False, description="A CSV row for each defect.")


class TrendFilter(_Form):
    span: Span = Span.DAY
    until: Annotated[date, AfterValidator(_plausible)] | None = Field(
        default=None, description="The last day. Without it, the span ends now."
    )
    recipe: str | None = None
    kind: str | None = Field(default=None, description="Of the defects on the maps.")

"""The options by which commands select stored inspections."""

import re
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Annotated

import typer

from cell.cli.output import refuse, tell_printable

if TYPE_CHECKING:
    from cell.records.reader import Records, Search

PartOption = Annotated[str | None, typer.Option(metavar="ID", help="Only this part ID.")]
SinceOption = Annotated[
    str | None,
    typer.Option(metavar="TIME", help="From 2027-01-31 or '2027-01-31 06:00', local time."),
]
UntilOption = Annotated[
    str | None, typer.Option(metavar="TIME", help="Before this time, or to this date's end.")
]
VerdictOption = Annotated[str | None, typer.Option(help="OK, REVIEW, NOK or ERROR.")]
KindOption = Annotated[str | None, typer.Option(help="Only parts with this kind of defect.")]
RecipeOption = Annotated[str | None, typer.Option(metavar="NAME", help="Only this recipe.")]
LastOption = Annotated[
    int | None, typer.Option(metavar="N", min=1, help="Only the latest N, newest first.")
]


def parse_search(
    records: "Records",
    part: str | None,
    since: str | None,
    until: str | None,
    verdict: str | None,
    kind: str | None,
    recipe: str | None,
) -> "Search":
    from cell.inspection.judgement import Verdict
    from cell.records import names
    from cell.records.reader import Search

    if verdict is not None and verdict.upper() not in Verdict.__members__:
        refuse(f"--verdict {verdict!r} is not one of {', '.join(Verdict)}")
    chosen = Verdict(verdict.upper()) if verdict else None
    return Search(
        part and part.strip(),
        *parse_span(since, until),
        chosen,
        kind and as_stored("defect kind", kind, names.kinds(records)),
        recipe and as_stored("recipe", recipe, names.recipes(records)),
    )


def as_stored(what: str, typed: str, stored: list[str]) -> str:
    """Warns of an unknown name, so that a typing error does not pass for "there were none"."""
    from cell.configuration.documents import suggest
    from cell.records.names import stored_spelling

    if (name := stored_spelling(typed, stored)) is not None:
        return name
    advice = f". {suggest(typed, stored)}" if stored else ""
    tell_printable(f"warning: no stored inspection has the {what} {typed!r}{advice}")
    return typed


def parse_span(since: str | None, until: str | None) -> tuple[datetime | None, datetime | None]:
    start, end = _moment("--since", since, day_end=False), _moment("--until", until, day_end=True)
    if start and end and start >= end:
        refuse(f"--since {since} is not before --until {until}")
    return start, end


def _moment(option: str, text: str | None, *, day_end: bool) -> datetime | None:
    if text is None:
        return None
    try:
        moment = datetime.fromisoformat(text.strip())
        if day_end and re.fullmatch(r"\d{4}-?\d\d-?\d\d", text.strip()):
            moment += timedelta(days=1)
        return moment.astimezone()
    except (ValueError, OverflowError):
        refuse(f"{option} {text!r} is not a time such as 2027-01-31 or '2027-01-31 06:00'")

"""One page of the inspections that match a search, and its place among them."""

from dataclasses import dataclass, replace

from cell.inspection.judgement import Finding
from cell.records.part_search import spellings
from cell.records.reader import Records, Search
from cell.records.record import Record

MAX_COUNTED = 10_000


@dataclass(frozen=True)
class HistoryPage:
    search: Search
    found: list[Record]
    """Newest first."""
    matches: int
    newer: int
    """Matches before this page. Both counts stop at one more than MAX_COUNTED."""
    has_older: bool
    of_similar_parts: int
    """Matches that are left out, since one part has the very ID that was typed."""

    def findings(self, record: Record) -> list[Finding]:
        """The kind that was searched for comes first."""
        return sorted(record.outcome.defects, key=lambda each: each.kind != self.search.kind)


def history_page(
    records: Records, search: Search, before: int | None, after: int | None, limit: int
) -> HistoryPage:
    """A part ID that no part has is taken for a piece of one.

    A scanned P-1 lists only that part, or the newer P-10's verdict would stand at the top.
    """
    similar = 0
    if (typed := search.part_id) is not None:
        loose = replace(search, part_id=None, part_like=typed)
        whole = next((each for each in spellings(typed) if records.count(Search(each), 1)), None)
        search = loose if whole is None else replace(search, part_id=whole)
        if whole is not None:
            similar = records.count(loose, MAX_COUNTED + 1)
    found = [] if after is None else list(records.search(search, after_id=after, limit=limit))[::-1]
    if len(found) < limit:
        found = list(records.search(search, newest_first=True, after_id=before, limit=limit))
    matches = records.count(search, MAX_COUNTED + 1)
    return HistoryPage(
        search,
        found,
        matches,
        newer=records.count(search, MAX_COUNTED + 1, after_id=found[0].id) if found else 0,
        has_older=bool(found and records.count(search, 1, before_id=found[-1].id)),
        of_similar_parts=similar if similar > MAX_COUNTED else max(similar - matches, 0),
    )

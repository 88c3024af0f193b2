"""The tiles of a qualification's picture: every verdict, detection, and what went wrong."""

from collections.abc import Mapping, Sequence

import cv2

from cell.inspection.judgement import Verdict
from cell.inspection.pixels import Bytes
from cell.qualification.study import Study, Subject
from cell.records.record import Record
from cell.reports.pictures import BAD, CAPTION_PX, INK, blank_tile, image_tile, write
from models.metrics.rates import Rate

_ROWS, _ROW_PX = 12, 22
_MOST_TILES = 8
_COLOURS = {
    Verdict.OK: (130, 220, 150),
    Verdict.REVIEW: (255, 205, 90),
    Verdict.NOK: (255, 130, 120),
    Verdict.ERROR: (215, 150, 230),
}
_BAR = (0, 110, 220)


def tiles_of(study: Study) -> list[Bytes]:
    """Wrong parts come first, so that a long list loses only right ones."""
    subjects = sorted(study.subjects, key=lambda each: (_is_right(each), each.right))
    pages = [subjects[start : start + _ROWS] for start in range(0, len(subjects), _ROWS)]
    wrong = [
        next(record for record in subject.records if record.judged is not subject.right)
        for subject in subjects
        if not _is_right(subject)
    ]
    return [
        *map(_verdicts, pages[:_MOST_TILES]),
        _rates("Detected by size, with 95% bounds", study.detection_by_size()),
        _rates("Detected by kind, with 95% bounds", study.detection_by_kind()),
        *(record_tile(record) for record in wrong[:_MOST_TILES]),
    ]


def record_tile(record: Record) -> Bytes:
    caption = f"{record.part_id}: {record.judged} (run {record.id})"
    marked = [finding.face for finding in (*record.outcome.defects, *record.outcome.tolerated)]
    for face in (*marked, *record.pictures):
        return image_tile(caption, record.pictures[face])
    return blank_tile(f"{caption} {record.outcome.error_code}")


def _is_right(subject: Subject) -> bool:
    return set(subject.verdicts) == {subject.right}


def _verdicts(subjects: Sequence[Subject]) -> Bytes:
    tile = blank_tile("Known part, and the verdict of each run")
    for row, subject in enumerate(subjects):
        top, part = CAPTION_PX + 4 + row * _ROW_PX, subject.part
        name = f"{part.part_id[-14:]} {(part.defect or 'good')[:9]}"
        write(tile, name, 4, top + 15, INK if _is_right(subject) else BAD)
        width = min(64, 190 // len(subject.records))
        for column, verdict in enumerate(subject.verdicts):
            left = 200 + column * width
            cv2.rectangle(tile, (left, top), (left + width - 2, top + 19), _COLOURS[verdict], -1)
            if width > 12:
                write(tile, verdict if width > 60 else verdict[0], left + 3, top + 15)
    return tile


def _rates(caption: str, rates: Mapping[str, Rate]) -> Bytes:
    tile, left, span = blank_tile(caption), 180, 190
    shown = list(rates.items())[: _ROWS - 1]
    bottom = CAPTION_PX + 8 + len(shown) * _ROW_PX
    for share in (0, 0.5, 1):
        x = left + round(share * span)
        cv2.line(tile, (x, CAPTION_PX + 4), (x, bottom), (205, 205, 205))
        write(tile, f"{share:.0%}", x - 14, bottom + 16)
    for row, (name, rate) in enumerate(shown):
        y = CAPTION_PX + 16 + row * _ROW_PX
        write(tile, f"{name[:14]}: {rate.count}/{rate.total}", 4, y + 4)
        low, at, high = (left + round(span * x) for x in (rate.low, rate.share or 0, rate.high))
        cv2.line(tile, (low, y), (high, y), _BAR, 2)
        cv2.circle(tile, (at, y), 5, _BAR, -1, cv2.LINE_AA)
    return tile

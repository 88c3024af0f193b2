"""Models do well on the parts that taught them, so those prove nothing."""

import re
from collections.abc import Sequence
from pathlib import PurePath

from cell.qualification.known_parts import KnownPart
from models.data.entries import listing
from models.data.images import IMAGE_SUFFIXES, DataError
from models.runtime.manifest import Manifest

_GENERATED_ID = re.compile(r".*_\d{4}(_\d\d){5}_\d{9,}")


def require_unseen(parts: Sequence[KnownPart], manifest: Manifest, vouched: bool) -> int:
    """Returns how many of the bundle's parts only a person can rule out. Raises DataError."""
    taught = {part.casefold() for part in manifest.provenance.parts} if manifest.provenance else ()
    if seen := [part.part_id for part in parts if part.part_id.casefold() in taught]:
        (listed,) = listing("The bundle was trained or validated on these parts", seen)
        raise DataError(f"{listed}. Qualify it with others")
    unnamed = sum(map(_names_no_part, taught))
    if unnamed and not vouched:
        raise DataError(
            f"The bundle was trained or validated on {unnamed} part(s) without IDs of their own,"
            " which would flatter it under the IDs listed here. If none of the listed parts was"
            " among them, say so with --unseen"
        )
    return unnamed


def _names_no_part(part: str) -> bool:
    """An unscanned part gets a new ID in every run, and a loose photograph goes by its file."""
    return bool(_GENERATED_ID.fullmatch(part)) or PurePath(part).suffix in IMAGE_SUFFIXES

"""Which physical parts are learned from, and which set the thresholds."""

import random
from collections.abc import Sequence

from models.data.entries import DataEntry
from models.data.images import DataError

_ONE_IN = 5


def validation_parts(entries: Sequence[DataEntry], seed: int, good_only: bool = False) -> set[str]:
    """Those that the data names, or else a fifth of the good parts and of each kind's."""
    defects: dict[str, str] = {}
    for entry in entries:
        defects[entry.part] = max(defects.get(entry.part, ""), entry.defect or "")
    chosen = {entry.part for entry in entries if entry.split == "validation"}
    if not chosen:
        parts = sorted(defects)
        random.Random(seed).shuffle(parts)
        parts.sort(key=defects.__getitem__)
        for defective in (False, True):
            group = [part for part in parts if bool(defects[part]) == defective]
            chosen.update(group[1::_ONE_IN])
    if good_only:
        if not chosen or len(chosen) == len(defects):
            raise DataError(
                "Training needs a good part to learn from and another to validate on; outside "
                f"the test split there are {len(defects)}, {len(chosen)} of them for validation."
            )
        return chosen
    defective_parts = {part for part, kind in defects.items() if kind}
    if not defective_parts & chosen or not defective_parts - chosen:
        raise DataError(
            "Training needs a defective part to learn from and another to validate on; outside "
            f"the test split there are {len(defective_parts)}, "
            f"{len(defective_parts & chosen)} of them for validation. "
            "With good parts alone, use --good-only."
        )
    return chosen

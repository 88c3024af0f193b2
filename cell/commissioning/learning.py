"""Makes a bundle from good parts: networks that exist already, with a reference of its own."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from cell.commissioning.captures.folder import CaptureFolder
from cell.commissioning.captures.plan import CapturePlan
from cell.commissioning.collection.collecting import collection_store
from cell.commissioning.collection.folder import usable_parts
from cell.commissioning.inspect_files import captures_at
from cell.configuration.calibration import Calibration
from cell.configuration.recipe import Recipe
from cell.control.policy import MISLOADINGS, Batch
from cell.daemon.batches import BatchHost, run_batch
from cell.daemon.configuration import Configuration, RequestError
from cell.inspection.capture import Capture
from cell.inspection.compatibility import mismatches
from cell.inspection.paint.reference import learned_colours
from cell.inspection.reference.learning import LearnedReference, learn_reference
from cell.records.purpose import Purpose
from cell.records.replay import StoredInspection
from drivers.device import Provenance
from models.data.images import DataError
from models.runtime.bundle import Bundle, BundleError, require_replaceable
from models.runtime.reference import write_with_reference

DEFAULT_PARTS = 6
_BATCH = "run of good parts"


@dataclass(frozen=True)
class GoodPart:
    name: str
    """By which a person can find it again."""
    captures: Callable[[], Iterator[Capture]]
    simulated: bool
    part_id: str | None = None


@dataclass(frozen=True)
class Learned:
    bundle: Bundle
    parts: list[str]
    """The names of those that it was learned from."""
    reference: LearnedReference

    @property
    def colours(self) -> int:
        return learned_colours(self.reference.arrays)

    def warnings(self) -> Iterator[str]:
        for name, reason in self.reference.odd.items():
            yield f"{name} is not like the rest, and was left out: {reason}"
        areas = [
            f"{mm2:,.0f} mm² of {face}" for face, mm2 in self.reference.coarse_mm2.items() if mm2
        ]
        if areas:
            yield (
                "good parts vary so much that a dent at the limit may go unnoticed on"
                f" {', '.join(areas)}"
            )


@dataclass(frozen=True)
class Learning:
    recipe: Recipe
    calibration: Calibration | None
    networks: Bundle
    out: Path

    def __post_init__(self) -> None:
        """Raises RequestError or BundleError now, before anyone has loaded a part."""
        if not all(side.has_geometry for side in self.recipe.sides):
            raise RequestError(
                f"recipe {self.recipe.name} takes plain photographs, which have no reference."
                " Use `cell train --good-only`"
            )
        for problem in mismatches(self.recipe, self.calibration, self.networks.manifest):
            raise BundleError(f"{problem}. Name other networks with --models")
        require_replaceable(self.out)

    def run(self, parts: Sequence[GoodPart], tell: Callable[[str], None]) -> Learned:
        """Raises CannotInspect if too few of them are usable and alike, and then writes nothing."""
        mm_per_px = self.networks.manifest.mm_per_px
        assert self.calibration is not None
        assert mm_per_px is not None

        def announced(number: int, part: GoodPart) -> Callable[[], Iterator[Capture]]:
            def captures() -> Iterator[Capture]:
                tell(f"[{number}/{len(parts)}] Reading {part.name}")
                return part.captures()

            return captures

        by_name = {part.name: announced(number, part) for number, part in enumerate(parts, 1)}
        reference = learn_reference(self.recipe, self.calibration, by_name, mm_per_px)
        used = [part for part in parts if part.name not in reference.odd]
        bundle = write_with_reference(
            self.networks,
            reference.arrays,
            self.out,
            simulated=any(part.simulated for part in used),
            parts=[part.part_id for part in used if part.part_id],
        )
        return Learned(bundle, [part.name for part in used], reference)


def captured_parts(paths: Sequence[Path], plan: CapturePlan) -> list[GoodPart]:
    """Captures, or folders of them. One that is named twice counts once. Raises DataError."""

    def refuse(problem: str) -> None:
        raise DataError(problem)

    found = {each.resolve(): each for path in paths for each in captures_at(path, None, refuse)}
    folders = {str(path): CaptureFolder(path, plan) for path in found.values()}
    return [
        GoodPart(name, folder.captures, folder.provenance is not Provenance.REAL)
        for name, folder in folders.items()
    ]


@contextmanager
def parts_at_the_cell(
    configuration: Configuration, recipe: Recipe, count: int, keep: Path | None, host: BatchHost
) -> Iterator[list[GoodPart]]:
    """Asks for good parts, until the collection `keep` has `count` of them for this very setup.

    Without one, their frames last as long as the block. Raises UnfinishedError.
    """
    # Not in /tmp, which may be memory: a large part's frames take hundreds of megabytes.
    data_dir = configuration.settings.storage.data_dir
    data_dir.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix="learning-", dir=data_dir) as scratch:
        with collection_store(configuration, recipe, keep or Path(scratch)) as store:
            setup = configuration.keep(store, recipe.name)

            def stored() -> list[StoredInspection]:
                records = usable_parts(store.records, recipe.name)
                loaded = (StoredInspection.load(store.records, each) for each in records)
                # A collection may hold defective parts too, and parts seen from other views.
                return [
                    each
                    for each in loaded
                    if each.record.source == _BATCH and each.setup.id == setup.id
                ]

            wanted = [None] * (count - len(stored()))
            host.tell(f"Learning from {count} good parts, of which {len(wanted)} are to be loaded")
            batch = Batch(
                Purpose.COLLECTION, recipe.name, _BATCH, wanted, MISLOADINGS, only_good=True
            )
            run_batch(configuration, store, batch, host)
            latest = {each.record.part_id: each for each in stored()}
        yield [
            GoodPart(part_id, each.captures, each.record.simulated, part_id)
            for part_id, each in latest.items()
        ]

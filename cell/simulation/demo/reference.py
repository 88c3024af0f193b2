"""The demo's reference for a recipe, learned once from good parts of the simulated cell."""

from collections.abc import Callable, Iterator
from functools import cache, partial
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory

from cell.commissioning.collection.good_parts import REFERENCE_PARTS
from cell.commissioning.learning import GoodPart, Learned, Learning
from cell.daemon.configuration import Configuration
from cell.daemon.device_factory import DeviceSet
from cell.inspection.capture import Capture
from cell.qualification.fingerprint import hash_of
from cell.records.capture_files import read_capture, write_capture
from cell.simulation.captures import captures_of
from cell.simulation.demo.models import cache_root
from cell.simulation.demo.settings import DemoError
from cell.simulation.known_parts import known_part
from drivers.sim.studio import Studio
from models.runtime.bundle import Bundle

_FIRST_PART = 10**13
"""Beyond any that `cell simulate-parts` lists, so that none of these is ever inspected."""


def learned_folder(configuration: Configuration, networks: Bundle) -> Path:
    """Named for all that the reference rests on. The seed counts, since it builds the rig."""
    settings, recipe = configuration.settings, configuration.recipe_named(None)
    rests_on = [
        version("inspection-cell"),
        dict(configuration.fingerprint(recipe, networks)),
        recipe.cad and recipe.cad.sha256,
        settings.simulation.model_dump(mode="json", exclude={"time_scale", "joints_deg"}),
        settings.display and settings.display.gamma,
    ]
    return cache_root() / f"learned-{hash_of(rests_on)[:16]}"


def learn_simulated(
    configuration: Configuration, networks: Bundle, out: Path, tell: Callable[[str], None]
) -> Learned:
    """Raises DemoError, CannotInspect, or what `Learning` does."""
    settings, recipe = configuration.settings, configuration.recipe_named(None)
    cell = DeviceSet(settings, configuration.calibration).simulation
    if cell is None:
        raise DemoError("no device is simulated, so make the reference with `cell learn`")
    learning = Learning(recipe, configuration.calibration, networks, out)
    studio = Studio(settings.simulation.seed, cell.rig)
    out.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix="frames-", dir=out.parent) as scratch:

        @cache
        def render(number: int) -> list[tuple[str, str]]:
            """To the disk, since a part may be read more than once."""
            (folder := Path(scratch, str(number))).mkdir()
            part = known_part(cell, f"SIM-good-{_FIRST_PART + number}")
            taken = enumerate(captures_of(studio, part, recipe))
            return [write_capture(folder, position, capture) for position, capture in taken]

        def captures(number: int) -> Iterator[Capture]:
            for file, sha256 in render(number):
                yield read_capture(Path(scratch, str(number), file), sha256)

        parts = [
            GoodPart(f"simulated good part {number}", partial(captures, number), simulated=True)
            for number in range(1, REFERENCE_PARTS + 1)
        ]
        return learning.run(parts, tell)

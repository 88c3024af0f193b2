"""What the line's settings name, loaded and checked before the daemon starts."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from cell.configuration.problems import Key, suggest
from cell.configuration.settings import Settings
from cell.line.defect_codes import DefectCodes, load_defect_codes
from cell.line.files import SettingError
from cell.line.plant.access import BrokerAccess, load_access


@dataclass(frozen=True)
class LineSetup:
    """What the line's settings name, loaded and checked."""

    codes: DefectCodes = field(default_factory=DefectCodes)
    broker: BrokerAccess = field(default_factory=BrokerAccess)
    recipe_numbers: Mapping[int, str] = field(default_factory=dict)


def load_line(settings: Settings, recipes: Sequence[str], kinds: Collection[str]) -> LineSetup:
    """Raises SettingError."""
    named: dict[Key, str] = {("mes", "type_no", name): name for name in settings.mes.type_no}
    named |= {("plc", "recipes", number): name for number, name in settings.plc.recipes.items()}
    for key, name in named.items():
        if name not in recipes:
            raise SettingError(key, f"no recipe is named {name}. {suggest(name, list(recipes))}")
    return LineSetup(
        load_defect_codes(settings.defect_codes, kinds),
        load_access(settings.mqtt) if settings.mqtt.address else BrokerAccess(),
        settings.plc.recipes or dict(enumerate(recipes, 1)),
    )

import re

import yaml

from cell.configuration.settings import Settings

SIMULATED = {"driver": "simulated"}


def test_every_documented_example_is_valid_and_every_driver_has_one(pytestconfig):
    page = (pytestconfig.rootpath / "docs" / "drivers-motion.md").read_text()
    documented = set()
    for example in re.findall(r"```yaml\n(.*?)```", page, re.DOTALL):
        ((role, section),) = yaml.safe_load(example).items()
        sections = {"camera": SIMULATED, "panel": SIMULATED, role: section}
        documented.add(getattr(Settings(recipes=["recipe"], **sections), role).driver)
    assert documented == {"universal_robots", "grbl", "icl_rs", "modbus", "serial"}

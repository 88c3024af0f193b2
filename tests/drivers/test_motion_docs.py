import re

import yaml

from cell.configuration.settings import Settings

SIMULATED = {"driver": "simulated"}


def test_every_documented_example_is_valid_and_every_driver_has_one(pytestconfig):
    page = (pytestconfig.rootpath / "docs" / "drivers-motion.md").read_text()
    documented = set()
    examples = [yaml.safe_load(text) for text in re.findall(r"```yaml\n(.*?)```", page, re.DOTALL)]
    panel = next(example for example in examples if "panel" in example)
    for example in examples:
        (role,) = example
        sections = {"camera": SIMULATED} | panel | example
        documented.add(getattr(Settings(recipes=["recipe"], **sections), role).driver)
    assert documented == {"universal_robots", "grbl", "icl_rs", "modbus", "serial"}

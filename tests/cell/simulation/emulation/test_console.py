import pytest

from cell.simulation.console import Console
from drivers.sim.cell import SimulatedCell
from tests.support.program import invoke
from tests.virtual_time import virtually


def make_console():
    return Console(SimulatedCell(0, "painted_panel", render=False))


@virtually
async def test_commands_are_taken_as_people_type_them():
    console = make_console()
    assert (await console.do("  LOAD  Bad "))["planted"]
    assert (await console.do("load good"))["planted"] == []
    assert (await console.do("Inject Defocus"))["injected"] == ["defocus"]
    assert (await console.do("open"))["door_closed"] is False


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        ("press strat", "Did you mean start?"),
        ("inject defocs", "Did you mean defocus?"),
        ("load ugly", "good, bad"),
        ("scan", "The commands are"),
        ("open sesame", "The commands are"),
    ],
)
@virtually
async def test_a_mistyped_command_does_nothing(line, advice):
    console = make_console()
    before = await console.do("look")
    assert advice in (await console.do(line))["error"]
    assert await console.do("look") == before


def test_a_persons_own_settings_are_not_overwritten(tmp_path):
    (tmp_path / "cell.yaml").write_text("mine")
    result = invoke("emulate", "--dir", str(tmp_path), "--models", "any")
    assert (result.exit_code, (tmp_path / "cell.yaml").read_text()) == (2, "mine")

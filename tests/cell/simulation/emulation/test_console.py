import pytest
from typer.testing import CliRunner

from cell.cli.main import app
from cell.simulation.emulation.console import Console
from drivers.sim.cell import SimulatedCell
from tests.virtual_time import virtually


def hands():
    return Console(SimulatedCell(0, "painted_panel", render=False))


@virtually
async def test_commands_are_taken_as_people_type_them():
    mine = hands()
    assert (await mine.do("  LOAD  Bad "))["planted"]
    assert (await mine.do("load good"))["planted"] == []
    assert (await mine.do("Inject Defocus"))["injected"] == ["defocus"]
    assert (await mine.do("open"))["door_closed"] is False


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
    mine = hands()
    before = await mine.do("look")
    assert advice in (await mine.do(line))["error"]
    assert await mine.do("look") == before


def test_a_persons_own_settings_are_not_overwritten(tmp_path):
    (tmp_path / "cell.yaml").write_text("mine")
    result = CliRunner().invoke(app, ["emulate", "--dir", str(tmp_path), "--models", "any"])
    assert (result.exit_code, (tmp_path / "cell.yaml").read_text()) == (2, "mine")

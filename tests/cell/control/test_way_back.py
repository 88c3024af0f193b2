import pytest

from cell.configuration.recipe import Position, Recipe
from cell.configuration.settings import Settings
from cell.control.faults import OFF_PATH, UNKNOWN_PATH, FaultError
from cell.control.way_back import way_back

SIMULATED = {"driver": "simulated"}
SETTINGS = Settings(
    recipes=["r"], camera=SIMULATED, panel=SIMULATED, arm=SIMULATED, turntable=SIMULATED
)


def at(first_deg, second_deg, table_deg):
    return {"joints_deg": (first_deg, second_deg, 0, 0, 0, 0), "table_deg": table_deg}


def path(via=(10, 0, 0)):
    views = [
        {"name": "a", "face": "a", "via": [at(*via)], **at(10, 10, 0)},
        {"name": "b", "face": "b", **at(20, 10, 90)},
    ]
    faces = [{"name": "a"}, {"name": "b"}]
    recipe = Recipe(
        name="r",
        models="m",
        load_pose=at(0, 0, 0),
        lights=[{"name": "white", "kind": "white"}],
        sides=[{"name": "s", "faces": faces, "views": views, "return_via": [at(20, 30, 90)]}],
    )
    return recipe, recipe.sides[0]


def way(*here, paths=None):
    positions = way_back(Position(**at(*here)), paths or [path()], SETTINGS)
    return [(*position.joints_deg[:2], position.table_deg) for position in positions]


@pytest.mark.parametrize(
    ("here", "expected"),
    [
        ((5, 0.5, 0), [(0, 0, 0)]),
        ((10, 5, 0), [(10, 0, 0), (0, 0, 0)]),
        ((15, 10, 70), [(10, 10, 0), (10, 0, 0), (0, 0, 0)]),
        ((20, 20, 90), [(20, 30, 90), (0, 0, 0)]),
        ((0, 0, -200), [(0, 0, 0)]),
        ((15, 10, None), [(10, 10, None), (10, 0, None), (0, 0, None)]),
    ],
    ids=["first leg", "past a waypoint", "both axes", "going home", "table only", "home lost"],
)
def test_the_way_uses_only_taught_segments(here, expected):
    assert way(*here) == expected


@pytest.mark.parametrize("here", [(5, 2, 0), (10, 5, 45), (-3, 0, 0)])
def test_off_the_path_there_is_no_way(here):
    with pytest.raises(FaultError) as raised:
        way(*here)
    assert raised.value.fault == OFF_PATH


def test_paths_that_meet_must_agree_on_the_way_back():
    assert way(15, 10, 45, paths=[path(), path()]) == way(15, 10, 45)
    with pytest.raises(FaultError) as raised:
        way(15, 10, 45, paths=[path(), path(via=(0, 10, 0))])
    assert raised.value.fault == UNKNOWN_PATH

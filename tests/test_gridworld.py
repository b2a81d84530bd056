"""The paper's grid world and the street maps, against an independent solver's figures."""

import shutil

import numpy as np
import pytest
from commands import ROOT, assert_refused, assert_succeeded, evaluate, read_json, snapshot, train

import lmgtorch as lmg
from lmgtorch import tabular

WORLD = tabular.GridWorld(["." * 12] * 5 + ["..########.."] * 2 + ["S..........G", "..########.."])
MAPS = ROOT.parent / "shared" / "data" / "maps"
MAP = "type octile\nheight 3\nwidth 4\nmap\n.S@.\n.GT.\n....\n"


@pytest.mark.parametrize(
    ("certainty", "values"),
    [
        (1, [25.964448, 40.012933, 219.716891, 770.829860, 24298.349111]),
        (0.9, [27.131247, 42.326288, 235.736575, 897.945110, 28505.399351]),
    ],
)
def test_values(certainty, values):
    solutions = (
        tabular.solve(WORLD.transitions(certainty), WORLD.cost, WORLD.terminal, a) for a in (0, 0.5, 0.95, 0.99, 1)
    )
    assert [solution.value[WORLD.start] for solution in solutions] == pytest.approx(values, abs=6e-7)


@pytest.mark.parametrize(
    ("alpha", "costs"),
    [
        (0, [11.5, 212.3, 514.4, 985.5, 1757.3]),
        (0.99, [23.1, 28.3, 73.9, 247.3, 722.0]),
        (1, [24.0, 31.6, 101.1, 311.5, 739.3]),
    ],
)
def test_costs_from_the_command_line(tmp_path, alpha, costs):
    assert_succeeded(train(tmp_path, "task=gridworld", f"alpha={alpha}"))
    assert [round(row["cost"], 1) for row in read_json(tmp_path / "metrics.json")["evaluation"]] == costs
    assert (tmp_path / "report.html").read_text().count("<img") == 4


@pytest.mark.skipif(not MAPS.exists(), reason=f"the street maps are not in {MAPS}")
@pytest.mark.parametrize(
    ("size", "start", "goal", "states", "values"),
    [
        (256, (9, 25), (245, 251), 45_980, {0: 779.328034, 0.9: 2031.32417}),
    ],
)
def test_street_maps(size, start, goal, states, values):
    world = tabular.GridWorld.read(MAPS / f"Berlin_0_{size}.map", start=start, goal=goal)
    assert len(world.cost) == states
    for alpha, value in values.items():
        solution = tabular.solve(world.transitions(0.9), world.cost, world.terminal, alpha)
        assert solution.value[world.start] == pytest.approx(value, rel=1e-8)


@pytest.mark.parametrize("text", [MAP, MAP.replace("\n", "\r\n"), "\ufeff" + MAP + "\n \n", MAP.strip()])
def test_a_moving_ai_map_has_its_own_legend(tmp_path, text):
    (tmp_path / "a.map").write_bytes(text.encode())
    assert str(tabular.GridWorld.read(tmp_path / "a.map", start=(0, 0), goal=(3, 0))) == "S.@G\n..@.\n....\n"


@pytest.mark.parametrize(
    ("layout", "options", "message"),
    [
        ("S..\n\n..\n..G", {}, "line 3: the row has 2 cells, but the grid is 3 wide"),
        (MAP.replace(".GT.", ".GT"), {}, "line 6: the row has 3 cells"),
        (MAP.replace("height 3", "height 4"), {}, "there are 3 rows, but the height is 4"),
        (MAP.replace("width 4", "width x"), {}, "line 1: a map starts with"),
        (MAP.replace("width 4", "width 99999999"), {}, "too large"),
        (MAP, {"start": (2, 0), "goal": (0, 0)}, r"the start \(2, 0\) is inside a wall"),
        (MAP, {"start": (0, 3), "goal": (0, 0)}, "outside the grid"),
        (MAP, {"start": (0, 0)}, "has no goal"),
        ("S.x.G", {}, "line 1: 'x' in column 2"),
        ("S.@.G", {}, "walled off"),
        ("S.S.G", {}, "a second start, at column 2"),
        ("\n", {}, "empty"),
    ],
)
def test_a_bad_grid_is_named(layout, options, message):
    with pytest.raises(lmg.InputError, match=message):
        tabular.GridWorld(layout, **options)


def test_a_run_on_a_map_is_evaluated_elsewhere_without_it(tmp_path):
    (tmp_path / "a.map").write_text(MAP)
    cells = ("task.start=[0,0]", "task.goal=[3,0]")
    assert_succeeded(
        train(tmp_path / "run", "task=gridworld", f"task.map={tmp_path}/a.map", *cells, "task.certainty=0.8")
    )
    (tmp_path / "a.map").unlink()
    moved = shutil.move(tmp_path / "run", tmp_path / "moved")
    before = snapshot(moved)
    assert_succeeded(evaluate(moved, tmp_path / "again", "vary={certainty:[0.9,0]}"))
    windy, hopeless = read_json(tmp_path / "again/metrics.json")["evaluation"]
    assert windy == read_json(moved / "metrics.json")["evaluation"][1]
    assert hopeless["cost"] is None
    assert snapshot(moved) == before
    controller = lmg.load(moved)
    assert np.argmax(controller(controller.state_at(3, 1))) == 0  # up

    assert_refused(evaluate(moved, tmp_path / "bad", "vary={mass:[1]}"), "it has certainty")
    assert_refused(evaluate(moved, tmp_path / "bad", "episodes=5"), "does not apply to a tabular task")
    (moved / "grid.layout").write_text("S.G\n")
    assert_refused(evaluate(moved, tmp_path / "bad"), "is not the grid")


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("model=mlp", "model does not apply to a tabular task"),
        ("data.steps=5", "data.steps does not apply"),
        ("export=[onnx]", "does not apply to a tabular task"),
        ("+task.dt=1", "task.dt does not apply"),
        ("task.certainty=1.5", "from 0 to 1"),
        ("task.certainty=0", "keeps the start from the goal"),
        ("task.step_cost=-5", "unbounded"),
    ],
)
def test_settings_that_cannot_work(tmp_path, override, message):
    assert_refused(train(tmp_path, "task=gridworld", override), message)
    assert not (tmp_path / "controller.safetensors").exists()

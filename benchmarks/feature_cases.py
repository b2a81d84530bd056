"""Each feature as a user calls it, beside a peer or a floor, on a plant that nothing was tuned to."""

import dataclasses
import itertools
import math
import operator
import sys
from collections.abc import Callable
from functools import partial, reduce
from pathlib import Path
from typing import NamedTuple

import linear_plants
import numpy as np
import torch
from measure import policy_network, task_setup
from omegaconf import OmegaConf
from safetensors.torch import load_file
from scipy.linalg import solve_discrete_are
from scipy.sparse import csc_array, eye_array
from scipy.sparse.linalg import splu
from torch import nn

import lmgtorch as lmg
from lmgtorch.config import build

OWN = Path(__file__).parent / "rotor"
sys.path.append(str(OWN))
SETUP = build.setup(OmegaConf.to_container(OmegaConf.load(OWN / "task" / "rotor.yaml")))
TASK, PLANT, TRIAL = SETUP.task, SETUP.required_plant(), SETUP.trial
EXACT = lmg.dynamics.Exact(PLANT)
QUICK = ("model=exact", "solver.resolution=[64,65]")

Work = Callable[[], object]


class Case(NamedTuple):
    ours: Work
    peer: Work
    overrides: tuple[str, ...] = ()
    """Those of a command that does the same, if there is one."""
    stage: str = ""
    """The stage of that command that does it."""


def _grid(scale: int) -> list[int]:
    return [2 * round(64 * math.sqrt(scale)) + extra for extra in (0, 1)]


def _controller(scale: int = 1) -> lmg.Controller:
    return lmg.solve(TASK, EXACT, resolution=_grid(scale))


def _plain_loop(episodes: int, steps: int) -> None:
    x = torch.zeros(episodes, 2, dtype=torch.float64)
    for _ in range(steps):
        x = EXACT(x, torch.rand_like(x[:, :1]))


def collect(scale: int, folder: Path) -> Case:
    steps = 20_000 * scale
    overrides = ("model=linear", f"data.steps={steps}", "min_share=0", "solver.resolution=[64,65]")
    return Case(partial(lmg.collect, TASK, PLANT, steps), partial(_plain_loop, steps // 500, 500), overrides, "learn")


def read(scale: int, folder: Path) -> Case:
    import pandas  # noqa: PLC0415

    data, path = lmg.collect(TASK, PLANT, rows := 100_000 * scale, episode_steps=1000), folder / "log.csv"
    episode, step = np.divmod(np.arange(rows), 1000)
    table = np.column_stack([episode, TASK.dt * step, data.action[:, 0], data.state[:, 0]])
    np.savetxt(path, table, "%.7g", ",", header="episode,t,torque,angle", comments="")
    overrides = (f"data.path={path}", "model=nrbf", "memory=false")
    return Case(partial(lmg.read_log, TASK, path, time="t"), partial(pandas.read_csv, path), overrides, "read")


def fit_nrbf(scale: int, folder: Path) -> Case:
    data = lmg.collect(TASK, PLANT, 20_000 * scale)
    columns = torch.rand(len(data), 2 * len(lmg.dynamics.NRBF(TASK).fit(data).centres) + 5, dtype=torch.float64)
    return Case(
        lambda: lmg.dynamics.NRBF(TASK).fit(data),
        lambda: torch.linalg.lstsq(columns, data.next_state, driver="gels"),
        ("model=nrbf", f"data.steps={len(data)}"),
        "learn",
    )


def fit_mlp(scale: int, folder: Path) -> Case:
    data = lmg.collect(TASK, PLANT, 20_000 * scale)
    inputs, target = torch.cat([data.state, data.action], 1).float(), (data.next_state - data.state).float()

    def plain() -> None:
        network = nn.Sequential(nn.Linear(3, 64), nn.SiLU(), nn.Linear(64, 64), nn.SiLU(), nn.Linear(64, 2))
        optimiser = torch.optim.Adam(network.parameters())
        for rows in torch.randint(len(data), (2000, 256)):
            optimiser.zero_grad()
            (network(inputs[rows]) - target[rows]).square().mean().backward()
            optimiser.step()

    return Case(lambda: lmg.dynamics.MLP(TASK).fit(data), plain, ("model=mlp", f"data.steps={len(data)}"), "learn")


def _on_a_grid(solver: str, scale: int, folder: Path) -> Case:
    def peer() -> None:
        from finite_grid import FiniteGrid, quantecon_values  # noqa: PLC0415

        quantecon_values(FiniteGrid(TASK, EXACT, _grid(scale), 11), tolerance=1e-6)

    overrides = ("model=exact", f"solver={solver}", f"solver.resolution={_grid(scale)}", "solver.tolerance=1e-6")
    ours = partial(lmg.solve, TASK, EXACT, solver=solver, resolution=_grid(scale), tolerance=1e-6)
    return Case(ours, peer, overrides, "solve")


def _with_gaussian_actions(solver: str, cells: int, scale: int, folder: Path) -> Case:
    """The rotor's target needs a steady torque, which these actions cannot give. So this is a heavier pendulum."""
    setup, resolution = task_setup("paper_pendulum"), round(cells * math.sqrt(scale))
    model = lmg.dynamics.Exact(setup.required_plant().varied({"mass": 1.3}))
    overrides = ("task=paper_pendulum", "task.plant.mass=1.3", "model=exact", "temperature=0.3", f"solver={solver}")
    return Case(
        partial(lmg.solve, setup.task, model, temperature=0.3, solver=solver, resolution=resolution),
        partial(_plain_loop, resolution**2, 1000),
        (*overrides, f"solver.resolution={resolution}", "task.trial.episodes=5"),
        "solve",
    )


def riccati(scale: int, folder: Path) -> Case:
    size = 4 * scale
    a, b = linear_plants.sampled(
        np.eye(size, k=1) - np.eye(size, k=-1) - 0.2 * np.eye(size), np.eye(size)[:, ::4], 0.05
    )
    chain = linear_plants.Regulated(a, b, np.ones(size), [0.1] * scale, 0.05, [1] * size, [1] * scale)
    return Case(
        partial(lmg.solve, chain.task, chain.model, solver="riccati", starts=chain.task.state.scatter(20) / 10),
        partial(solve_discrete_are, a, b, np.eye(size), 0.1 * np.eye(scale)),
    )


def neural(scale: int, folder: Path) -> Case:
    steps, network = (
        30 * scale,
        nn.Sequential(nn.Linear(2, 64), nn.SiLU(), nn.Linear(64, 64), nn.SiLU(), nn.Linear(64, 1)),
    )

    def plain() -> None:
        for _ in range(steps):
            x = TASK.state.scatter(256)
            for _ in range(16):
                x = EXACT(x, network(x.float()).double())
            x.square().sum().backward()

    options = {"max_steps": steps, "stop_early": False, "attempts": 1}
    overrides = (
        "model=exact",
        "solver=neural",
        "min_share=0",
        *(f"solver.{key}={value}" for key, value in options.items()),
    )
    return Case(partial(lmg.solve, TASK, EXACT, solver="neural", min_share=0, **options), plain, overrides, "solve")  # type: ignore[arg-type]


def finite_game(scale: int, folder: Path) -> Case:
    side = round(math.sqrt(12_500 * scale))
    grid = np.where(np.random.default_rng(1).random((side, side)) < 0.2, "@", ".")
    grid[:4, :4] = grid[-4:, -4:] = "."
    world = lmg.tabular.GridWorld(grid, start=(0, 0), goal=(side - 1, side - 1))
    (path := folder / "map.txt").write_text(str(world))
    transitions = world.transitions(1.0)
    matrix = csc_array(eye_array(len(world.cost)) - reduce(operator.add, transitions) / 5)
    return Case(
        partial(lmg.tabular.solve, transitions, world.cost, world.terminal, 0.75),
        partial(splu, matrix),
        ("task=gridworld", f"task.map={path}", "task.test_certainty=[1]"),
        "solve",
    )


def choose_alpha(scale: int, folder: Path) -> Case:
    trial, resolution = dataclasses.replace(TRIAL, episodes=50), _grid(scale)
    return Case(
        partial(lmg.choose_alpha, TASK, EXACT, trial=trial, resolution=resolution),
        partial(_controller, scale),
        ("model=exact", "alpha=auto", "auto.episodes=50", f"solver.resolution={resolution}"),
        "solve",
    )


def _plain_episodes(episodes: int) -> None:
    x, policy = PLANT.reset(episodes, 0).numpy(), policy_network(2, 1)
    for _ in range(TRIAL.steps):
        x = EXACT(torch.from_numpy(x), torch.from_numpy(policy(x)).double()).numpy()


def evaluate(scale: int, folder: Path) -> Case:
    trial = dataclasses.replace(TRIAL, episodes=200 * scale)
    return Case(
        partial(lmg.evaluate, _controller(), TASK, PLANT, trial),
        partial(_plain_episodes, trial.episodes),
        ("model=exact", f"+task.trial.episodes={trial.episodes}"),
        "evaluate",
    )


def robustness(scale: int, folder: Path) -> Case:
    ours = partial(lmg.robustness, _controller(), TASK, PLANT, dataclasses.replace(TRIAL, episodes=10 * scale))
    plants = sum(len(each.scores) for each in ours().values())
    overrides = ("robustness=true", f"episodes={10 * scale}", "trust=true")
    return Case(ours, partial(_plain_episodes, plants * 10 * scale), overrides, "robustness")


def export_c(scale: int, folder: Path) -> Case:
    controller, resolution = _controller(), _grid(scale)

    def plain() -> None:
        controller(TASK.state.grid(resolution))
        for _ in range(2):
            lmg.evaluate(controller, TASK, PLANT, TRIAL)

    ours = partial(lmg.export_c, controller, folder, TASK, PLANT, TRIAL, resolution=resolution)
    return Case(ours, plain, ("model=exact", "export=[c]", f"table_resolution={resolution}"), "export c")


def export_onnx(scale: int, folder: Path) -> Case:
    network = nn.Sequential(nn.Linear(2, 256), nn.ReLU(), nn.Linear(256, 256), nn.ReLU(), nn.Linear(256, 1)).eval()
    return Case(
        partial(lmg.export_onnx, _controller(scale), folder / "controller.onnx"),
        partial(torch.onnx.export, network, (torch.ones(2, 2),), dynamo=True, verbose=False),
        ("model=exact", "export=[onnx]", f"solver.resolution={_grid(scale)}"),
        "export onnx",
    )


def load(scale: int, folder: Path) -> Case:
    _controller(scale).save(path := folder / "controller")
    return Case(partial(lmg.load, path, model=EXACT), partial(load_file, path))


def _step(compiled: bool, scale: int, folder: Path) -> Case:
    feedback, peer = _controller(scale).start(compiled=compiled), policy_network(2, 1)
    states = itertools.cycle(4 * np.sin(np.arange(1000)[:, None] * [0.02, 0.05]))
    return Case(lambda: feedback(next(states)[:1]), lambda: peer(next(states)))


def batch(scale: int, folder: Path) -> Case:
    x = TASK.state.scatter(20_000 * scale).numpy()
    return Case(partial(_controller(), x), partial(policy_network(2, 1), x))


# The feature, its smaller size, and its peer or floor.
CASES: list[tuple[str, str, str, Callable[[int, Path], Case]]] = [
    ("Collect", "20,000 steps", "A loop over the plant alone", collect),
    ("Read", "100,000 rows", "`pandas.read_csv`", read),
    ("Fit NRBF", "20,000 steps", "One least-squares fit of that size", fit_nrbf),
    ("Fit an MLP", "20,000 steps", "As many steps of Adam", fit_mlp),
    ("`value_iteration`", "16,500 nodes", "QuantEcon, with no check", partial(_on_a_grid, "value_iteration")),
    ("`newton`", "16,500 nodes", "The same", partial(_on_a_grid, "newton")),
    ("`spline`", "1,000 nodes", "The plant at each node, 1,000 times", partial(_with_gaussian_actions, "spline", 32)),
    ("`rbf`", "290 centres", "The same", partial(_with_gaussian_actions, "rbf", 17)),
    ("`paper`", "290 centres", "The same", partial(_with_gaussian_actions, "paper", 17)),
    ("`riccati`", "4 states", "SciPy's Riccati solver alone", riccati),
    ("`neural`", "30 steps", "As many gradients through 16 periods", neural),
    ("A finite game", "10,000 states", "One sparse factorisation", finite_game),
    ("`alpha=auto`", "16,500 nodes", "One solve", choose_alpha),
    ("Evaluate", "200 episodes", "A loop with the policy network", evaluate),
    ("Robustness", "10 episodes a plant", "The same", robustness),
    ("Export C", "16,500 nodes", "The actions there, and two evaluations", export_c),
    ("Export ONNX", "16,500 nodes", "Exporting the policy network", export_onnx),
    ("Load", "16,500 nodes", "`safetensors` alone", load),
    ("An eager step", "16,500 nodes", "The policy network", partial(_step, False)),
    ("A compiled step", "16,500 nodes", "The same", partial(_step, True)),
    ("A batch", "20,000 states", "The same", batch),
]

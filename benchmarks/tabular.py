"""Finite games: street maps beside QuantEcon and mdpsolver, and growth with the number of states."""

import json
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from measure import SHARED, print_machine, print_table, python
from numpy.typing import NDArray
from scipy import sparse

from lmgtorch import tabular

CERTAINTY = 0.9
MAPS = {"Berlin_0_256": ((9, 25), (245, 251)), "Berlin_0_1024": ((19, 3), (1005, 1002))}
# The peers need a discount. Over 2,000 steps this one still leaves the goal well in sight.
DISCOUNT = 0.999
# Both run value iteration, which here is their fastest method: their policy iterations take 2 to 30 times as long.
TOLERANCE = 1e-3

Solve = Callable[[], NDArray[np.float64]]
"""Gives the policy. What comes before it, such as compiling or converting the input, is not timed."""


def world_named(name: str) -> tabular.GridWorld:
    if name in MAPS:
        return tabular.GridWorld.read(SHARED / "maps" / f"{name}.map", start=MAPS[name][0], goal=MAPS[name][1])
    side = round((int(name) / 0.8) ** 0.5)
    grid = np.where(np.random.default_rng(0).random((side, side)) < 0.2, "@", ".")
    grid[:4, :4] = grid[-4:, -4:] = "."
    return tabular.GridWorld(grid, start=(0, 0), goal=(side - 1, side - 1))


def ours(world: tabular.GridWorld, alpha: float) -> Solve:
    transitions = world.transitions(CERTAINTY)
    return lambda: tabular.solve(transitions, world.cost, world.terminal, alpha).policy


def state_action_rows(world: tabular.GridWorld) -> sparse.csr_array:
    """Row 4·state + action, with the goal absorbing."""
    moves, stays = (sparse.diags_array(mask.astype(float)) for mask in (~world.terminal, world.terminal))
    stacked = sparse.vstack([moves @ matrix + stays for matrix in world.transitions(CERTAINTY)], format="csr")
    return sparse.csr_array(stacked[np.arange(stacked.shape[0]).reshape(4, -1).T.ravel()])


def quantecon(world: tabular.GridWorld, *, compiled: bool = False) -> Solve:
    from quantecon.markov import DiscreteDP  # noqa: PLC0415

    if not compiled:
        quantecon(world_named("100"), compiled=True)()
    states, actions = np.divmod(np.arange(4 * len(world.cost)), 4)
    problem = DiscreteDP(-world.cost[states], state_action_rows(world), DISCOUNT, states, actions)
    return lambda: np.eye(4)[problem.solve("value_iteration", epsilon=TOLERANCE, max_iter=10**6).sigma]


def mdpsolver(world: tabular.GridWorld) -> Solve:
    from mdpsolver import model  # noqa: PLC0415

    rows, problem = state_action_rows(world).tolil(), model()
    problem.mdp(
        discount=DISCOUNT,
        rewards=np.tile(-world.cost[:, None], 4).tolist(),
        tranMatProbs=rows.data.reshape(-1, 4).tolist(),
        tranMatColumns=rows.rows.reshape(-1, 4).tolist(),
    )

    def solve() -> NDArray[np.float64]:
        problem.solve("vi", tolerance=TOLERANCE)
        return np.asarray(np.eye(4)[problem.getPolicy()])

    return solve


SOLVERS: dict[str, Callable[[tabular.GridWorld], Solve]] = {
    "lmgtorch, α = 0": lambda world: ours(world, 0),
    "lmgtorch, α = 0.9": lambda world: ours(world, 0.9),
    "QuantEcon": quantecon,
    "mdpsolver": mdpsolver,
}


def solve_here(solver: str, name: str, folder: str) -> None:
    solve = SOLVERS[solver](world_named(name))
    started = time.perf_counter()
    policy = solve()
    Path(folder, "seconds.json").write_text(json.dumps(time.perf_counter() - started))
    np.save(Path(folder, "policy.npy"), policy)


def solve_apart(solver: str, name: str) -> tuple[list[str], NDArray[np.float64]]:
    """In a new process, so that the peak memory is its own."""
    with tempfile.TemporaryDirectory() as folder:
        gigabytes = python(__file__, solver, name, folder)[1]
        seconds = json.loads(Path(folder, "seconds.json").read_text())
        return [f"{seconds:.3g}", f"{gigabytes:.2f}"], np.load(Path(folder, "policy.npy"))


def map_rows() -> Iterator[list[str]]:
    for name in MAPS:
        world = world_named(name)
        for solver in SOLVERS:
            figures, policy = solve_apart(solver, name)
            costs = (
                tabular.evaluate(world.transitions(CERTAINTY), world.cost, world.terminal, each, world.start)
                for each in (policy, np.eye(4)[policy.argmax(1)])
            )
            yield [name, solver, *figures, *(f"{cost.cost_from_start:.1f}" for cost in costs)]


def main() -> None:
    print_machine()
    growth = (
        [
            f"{len(world_named(size).cost):,}",
            *(figure for solver in list(SOLVERS)[:2] for figure in solve_apart(solver, size)[0]),
        ]
        for size in ("10000", "100000", "1000000")
    )
    print_table(
        "Square grids, a fifth of them walls", ["states", "α = 0 (s)", "peak GB", "α = 0.9 (s)", "peak GB"], growth
    )
    if not (SHARED / "maps").exists():
        print(f"\nThe street maps are not in {SHARED / 'maps'}, so their table is left out.")
        return
    header = ["map", "solver", "seconds", "peak GB", "steps to the goal", "by the likeliest action"]
    print_table("Street maps", header, map_rows())


if __name__ == "__main__":
    solve_here(*sys.argv[1:]) if sys.argv[1:] else main()

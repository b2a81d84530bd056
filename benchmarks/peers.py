"""Pendulum-v1 beside three peers: QuantEcon on the same grid, Stable-Baselines3's SAC, and pytorch-mppi."""

import statistics
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import gymnasium
import numpy as np
import torch
from finite_grid import FiniteGrid, quantecon_values, seconds_of_grid
from measure import print_machine, print_table, task_setup
from pytorch_mppi import MPPI
from stable_baselines3 import SAC
from torch import Tensor

import lmgtorch as lmg

SETUP = task_setup("gym_pendulum")
TASK, PLANT = SETUP.task, SETUP.required_plant()
GOOD_RETURN, CHECK_EVERY, MOST_STEPS = -140, 1000, 30_000
RESOLUTION, ACTIONS, MPPI_EPISODES = (128, 129), 9, 20


def equations(x: Tensor, u: Tensor) -> Tensor:
    omega = (x[..., 1] + 0.05 * (15 * x[..., 0].sin() + 3 * u[..., 0].clamp(-2, 2))).clamp(-8, 8)
    return torch.stack([x[..., 0] + 0.05 * omega, omega], dim=-1)


def mean_return(policy: Callable[[Tensor], Tensor], episodes: int = 100, seed: int = 0) -> float:
    x, total, running = PLANT.reset(episodes, seed), 0.0, torch.ones(episodes, dtype=torch.bool)
    for _ in range(SETUP.trial.steps):
        x, _, _, reward = PLANT.step(policy(x), running)
        total += float(reward.mean()) if reward is not None else 0
    return total


def timed(work: Callable[[], Any]) -> tuple[Any, float]:
    started = time.perf_counter()
    return work(), time.perf_counter() - started


def solving_rows() -> list[list[str]]:
    """The medians of solves that are taken in turns."""
    options: dict[str, Any] = {"resolution": RESOLUTION, "action_nodes": ACTIONS}
    rows = []
    for tolerance in (1e-3, 1e-6):
        times = []
        for _ in range(15):
            ours, whole = timed(partial(lmg.solve, TASK, equations, 0, temperature=0.1, tolerance=tolerance, **options))
            alone = seconds_of_grid(TASK, equations, temperature=0.1, tolerance=tolerance, **options)
            values, theirs = quantecon_values(grid := FiniteGrid(TASK, equations, RESOLUTION, ACTIONS), tolerance)
            times.append([alone, whole - alone, theirs])
        medians = (f"{each:.3f}" for each in np.median(times, axis=0))
        returns = (f"{mean_return(policy):.1f}" for policy in (ours, grid.policy(values)))
        rows.append([f"{tolerance:g}", *medians, *returns])
    return rows


def learn_and_solve(seed: int) -> lmg.Controller:
    model = lmg.dynamics.NRBF(TASK).fit(lmg.collect(TASK, PLANT, 100, seed=seed), seed=seed)
    return lmg.solve(TASK, model, 0)


def sac_row() -> tuple[list[str], float]:
    """With the RL Baselines3 Zoo's learning rate. The checks are not timed."""
    agent, seconds, result = SAC("MlpPolicy", gymnasium.make("Pendulum-v1"), learning_rate=1e-3, seed=0), 0.0, -np.inf

    def policy(x: Tensor) -> Tensor:
        seen = torch.stack([x[:, 0].cos(), x[:, 0].sin(), x[:, 1]], dim=-1)
        return torch.as_tensor(agent.predict(seen.numpy(), deterministic=True)[0]).double()

    while result < GOOD_RETURN and agent.num_timesteps < MOST_STEPS:
        seconds += timed(lambda: agent.learn(CHECK_EVERY, reset_num_timesteps=False))[1]
        result = mean_return(policy)
    return ["SAC", f"{agent.num_timesteps:,}", f"{seconds:.1f}", f"{result:.1f}"], seconds


def acting_row(name: str, new_policy: Callable[[], Callable[[Tensor], Tensor]]) -> list[str]:
    times: list[float] = []

    def episode(seed: int) -> float:
        policy = new_policy()

        def act(x: Tensor) -> Tensor:
            action, seconds = timed(lambda: policy(x[0]))
            times.append(seconds)
            return torch.as_tensor(action)[None]

        return mean_return(act, 1, seed)

    result = statistics.mean(map(episode, range(MPPI_EPISODES)))
    return [name, f"{1000 * statistics.median(times):.2f}", f"{result:.1f}"]


def new_mppi() -> Any:
    def cost(x: Tensor, u: Tensor) -> Tensor:
        return TASK.state.wrap(x).square() @ x.new_tensor([1, 0.1]) + 0.001 * u[..., 0] ** 2

    limit, sigma = torch.tensor(2.0).double(), torch.tensor(10.0).double()
    return MPPI(equations, cost, 2, sigma, num_samples=100, horizon=15, lambda_=1.0, u_min=-limit, u_max=limit).command


def main() -> None:
    print_machine()
    torch.manual_seed(0)
    header = ["tolerance", "the grid (s)", "the local law and the check (s)", "QuantEcon (s)", "return", "QuantEcon's"]
    print_table("The true model on a 128 × 129 grid, 9 actions", header, solving_rows())
    learned = [timed(lambda seed=seed: learn_and_solve(seed)) for seed in range(5)]  # type: ignore[misc]
    ours, worst = statistics.median(seconds for _, seconds in learned), min(mean_return(each) for each, _ in learned)
    acting = [
        acting_row("lmgtorch, learned model", lambda: learned[0][0]),
        acting_row("pytorch-mppi, true model", new_mppi),
    ]
    print_table(f"One control step, and the return of {MPPI_EPISODES} episodes", ["controller", "ms", "return"], acting)
    sac, theirs = sac_row()
    rows = [["lmgtorch, median time and worst return of 5 seeds", "100", f"{ours:.2f}", f"{worst:.1f}"], sac]
    title = f"Learning to a return of {GOOD_RETURN}: {theirs / ours:.0f} times sooner"
    print_table(title, ["method", "real steps", "seconds", "return"], rows)


if __name__ == "__main__":
    main()

"""The neural solver beside Stable-Baselines3's SAC and pytorch-mppi, each with ten times its time."""

import argparse
import time
from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np
import torch
from measure import in_processes, print_machine, print_table, task_setup
from pytorch_mppi import MPPI
from stable_baselines3 import SAC
from torch import Tensor

import lmgtorch as lmg

TIMES_OURS = 10
MPPI_EPISODES, MPPI_HORIZON, MPPI_TRIAL_SAMPLES = 4, 40, 2000


class Arena:
    """One task, as each method needs it."""

    def __init__(self, name: str) -> None:
        setup = task_setup(name)
        assert isinstance(setup.plant, lmg.plants.Simulator)
        self.task, self.plant, self.trial = setup.task, setup.plant, setup.trial
        self.low, self.high, _ = self.task.action.bounds(torch.zeros((), dtype=torch.float64))

    def cost(self, x: Tensor, u: Tensor) -> Tensor:
        assert self.task.action_cost is not None
        return self.task.cost(self.task.state.wrap(x)) + self.task.action_cost(u)

    def observation(self, x: Tensor) -> Any:
        low, high, _ = (space := self.task.state).bounds(x)
        scaled = torch.where(space.bounds(x).periodic, x, (2 * x - low - high) / (high - low))
        return space.embed(scaled).float().numpy()

    def scores(self, policy: Callable[[Tensor], Tensor], episodes: int) -> list[str]:
        """By a plain loop. A state is held at the ends of its ranges, so that a runaway has a finite cost."""
        assert self.trial.success is not None
        x, total, streak = self.plant.reset(episodes, 1), 0.0, torch.zeros(episodes)
        for _ in range(self.trial.steps):
            total += float(self.cost(x, u := policy(x)).mean())
            x = self.task.state.confine(self.plant.dynamics(x, u))
            streak = (streak + 1) * self.trial.success(x)
        return [f"{int((streak >= self.trial.hold).sum())} of {episodes}", f"{total:.0f}"]


class Environment(gymnasium.Env[Any, Any]):
    def __init__(self, arena: Arena) -> None:
        self._arena, self._x, self._steps = arena, arena.plant.reset(1, 0), 0
        self.observation_space = gymnasium.spaces.Box(-1, 1, arena.observation(self._x).shape[1:])
        self.action_space = gymnasium.spaces.Box(arena.low.float().numpy(), arena.high.float().numpy())

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._x, self._steps = self._arena.plant.reset(1, int(self.np_random.integers(2**31))), 0
        return self._arena.observation(self._x)[0], {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        arena, u = self._arena, torch.from_numpy(action).double()[None]
        reward, self._steps = -0.1 * float(arena.cost(self._x, u)), self._steps + 1
        self._x = arena.task.state.confine(arena.plant.dynamics(self._x, u))
        return arena.observation(self._x)[0], reward, False, self._steps == arena.trial.steps, {}


def ours(arena: Arena) -> tuple[list[str], float]:
    started = time.perf_counter()
    controller = lmg.solve(arena.task, arena.plant.dynamics, solver="neural", starts=arena.plant.reset(100, 0))
    seconds = time.perf_counter() - started
    return ["lmgtorch", "none: it has the equations", f"{seconds:.0f}", *arena.scores(controller, 100)], seconds


def sac(arena: Arena, seconds: float) -> list[str]:
    agent, started = SAC("MlpPolicy", Environment(arena), learning_rate=1e-3, seed=0), time.perf_counter()
    agent.learn(10**9, callback=lambda *_: time.perf_counter() - started < seconds)

    def policy(x: Tensor) -> Tensor:
        return torch.from_numpy(agent.predict(arena.observation(x), deterministic=True)[0]).double()

    return ["SAC", f"{agent.num_timesteps:,}", f"{seconds:.0f}", *arena.scores(policy, 100)]


def mppi(arena: Arena, seconds: float) -> list[str]:
    """It plans at every step, so its time goes into samples."""

    def planner(samples: int) -> Any:
        middle, spread = (arena.low + arena.high) / 2, ((arena.high - arena.low) / 6).square().diag()
        limits = {"u_min": arena.low, "u_max": arena.high, "u_init": middle, "U_init": middle.repeat(MPPI_HORIZON, 1)}
        return MPPI(arena.plant.dynamics, arena.cost, len(arena.task.state), spread, samples, MPPI_HORIZON, **limits)

    trial, started = planner(MPPI_TRIAL_SAMPLES), time.perf_counter()
    for x in arena.plant.reset(10, 0):
        trial.command(x)
    allowed = seconds / (MPPI_EPISODES * arena.trial.steps)
    samples = int(MPPI_TRIAL_SAMPLES * allowed / ((time.perf_counter() - started) / 10))
    planners, started = [planner(samples) for _ in range(MPPI_EPISODES)], time.perf_counter()
    scores = arena.scores(lambda x: torch.stack([*map(MPPI.command, planners, x)]), MPPI_EPISODES)
    return [f"MPPI, {samples:,} samples", "none: it has the equations", f"{time.perf_counter() - started:.0f}", *scores]


def rows_for(name: str, times_ours: float) -> list[list[str]]:
    torch.manual_seed(0)
    np.random.seed(0)  # noqa: NPY002  (SAC draws from it)
    row, seconds = ours(arena := Arena(name))
    return [[name, *each] for each in (row, sac(arena, times_ours * seconds), mppi(arena, times_ours * seconds))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=1, help="tasks at once, each on its share of the cores")
    parser.add_argument("--times", type=float, default=TIMES_OURS, help="each peer's time, as a multiple of ours")
    arguments = parser.parse_args()
    print_machine()
    tables = in_processes(rows_for, [(name, arguments.times) for name in ("pendubot", "quadrotor")], arguments.jobs)
    header = ["task", "method", "real steps", "seconds", "success", "mean cost"]
    print_table("Beside SAC and MPPI", header, (row for table in tables for row in table))


if __name__ == "__main__":
    main()

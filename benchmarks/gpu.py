"""The cart-pole on a GPU beside the CPU, by a grid and a network, and then on 10⁸ states. It needs no Hydra."""

import time
from collections.abc import Callable
from functools import partial

import torch

import lmgtorch as lmg
from lmgtorch.basis.multilinear import Multilinear
from lmgtorch.solvers.grid.actions import actions_of
from lmgtorch.solvers.grid.compact_table import CompactTable
from lmgtorch.solvers.grid.equation import Equation
from lmgtorch.solvers.neural.training import Training
from lmgtorch.solvers.solve import prepare

TASK = lmg.Task(
    state=lmg.Space(p=lmg.Range(-2.4, 2.4), theta=lmg.Angle(), dp=lmg.Range(-6, 6), omega=lmg.Range(-12, 12)),
    action=lmg.Space(force=lmg.Range(-10, 10)),
    dt=0.05,
    cost=lambda x: 1 - x[..., 1].cos() + 0.1 * x[..., 0] ** 2 + 10 * (x[..., 0].abs() > 2.2),
    action_cost=lambda u: 0.0001 * u[..., 0] ** 2,
)
MODEL, RESOLUTION = lmg.plants.CartPole().dynamics, (91, 136, 91, 91)


def seconds(work: Callable[[], object], repeats: int) -> float:
    torch.cuda.synchronize()
    started = time.perf_counter()
    for _ in range(repeats):
        work()
    torch.cuda.synchronize()
    return (time.perf_counter() - started) / repeats


@torch.no_grad()
def neural_step(device: str) -> float:
    training = Training(prepare(TASK, MODEL, 0.75, device=device)[0], horizon=150, law=None, seed=0)
    return seconds(lambda: training.step(rate=0.008, easing=0), 20)


def backup_bandwidth() -> None:
    problem, basis = prepare(TASK, MODEL, 0.75, device="cuda")[0], Multilinear(TASK.state, RESOLUTION)
    equation = Equation(problem.modelled, problem.game, problem.modelled.costs.scale, tolerance=1e-3)
    table = CompactTable(equation, basis, actions_of(TASK, lookahead=1).baseline(problem, basis))
    values, copy = table.cost.clone(), table.cost.clone()
    # What any backup must move: the table and the costs, v in, and its change out.
    moved = sum(tensor.nbytes for tensor in table.tensors()) + 2 * values.nbytes
    compiling, taken = (seconds(lambda: table.measure(equation, values), repeats) for repeats in (1, 20))
    ours, peak = moved / taken, 2 * values.nbytes / seconds(lambda: copy.copy_(values), 20)
    print(f"A backup of 10⁸ states: {1000 * taken:.1f} ms, after {compiling:.0f} s of compiling")
    print(f"It moves {ours / 1e9:.0f} GB/s, which is {ours / peak:.0%} of a copy's {peak / 1e9:.0f} GB/s")


def main() -> None:
    if not torch.cuda.is_available():
        print("There is no GPU here, so nothing is measured.")
        return
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}")
    print(f"{torch.get_num_threads()} CPU threads")
    for device in ("cuda", "cuda", "cpu"):  # the first also loads the GPU's libraries
        grid, step = seconds(partial(lmg.solve, TASK, MODEL, device=device), 1), neural_step(device)
        print(f"{device}: the default grid in {grid:.1f} s, a step of the neural solver in {1000 * step:.0f} ms")
    backup_bandwidth()
    taken = seconds(lambda: lmg.solve(TASK, MODEL, resolution=RESOLUTION, device="cuda"), 1)
    print(f"10⁸ states: {taken:.0f} s with its check, {torch.cuda.max_memory_allocated() / 1e9:.1f} GB")


if __name__ == "__main__":
    main()

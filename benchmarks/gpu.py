"""The cart-pole on a GPU: the backup against the copy bandwidth, and a solve of 10⁸ states. It needs no Hydra."""

import time
from collections.abc import Callable

import torch

import lmgtorch as lmg
from lmgtorch.basis.multilinear import Multilinear
from lmgtorch.solvers.grid.actions import actions_of
from lmgtorch.solvers.grid.equation import Equation
from lmgtorch.solvers.grid.tabled_backup import TabledBackup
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


def main() -> None:
    if not torch.cuda.is_available():
        print("There is no GPU here, so nothing is measured.")
        return
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}")
    taken = seconds(lambda: lmg.solve(TASK, MODEL, resolution=RESOLUTION, device="cuda"), 1)
    print(f"10⁸ states: {taken:.0f} s with compiling, {torch.cuda.max_memory_allocated() / 1e9:.1f} GB")

    problem, basis = prepare(TASK, MODEL, 0.75, device="cuda")[0], Multilinear(TASK.state, RESOLUTION)
    equation = Equation(problem.modelled, problem.game, problem.modelled.costs.scale)
    backup = TabledBackup(equation, basis, actions_of(TASK, lookahead=1).baseline(problem, basis), 0)
    values, copy = backup.cost.clone(), backup.cost.clone()
    # What any backup must move: the table and the costs, v in, and its change out.
    moved = sum(tensor.nbytes for tensor in backup.tensors()) + 2 * values.nbytes
    backup(problem.game, values, torch.float32)  # compiles it
    ours = moved / seconds(lambda: backup(problem.game, values, torch.float32), 20)
    peak = 2 * values.nbytes / seconds(lambda: copy.copy_(values), 20)
    print(f"Backup: {ours / 1e9:.0f} GB/s, {ours / peak:.0%} of a copy's {peak / 1e9:.0f} GB/s")


if __name__ == "__main__":
    main()

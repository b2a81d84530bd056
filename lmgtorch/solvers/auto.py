"""The automatic choice of a solver."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

import torch

from lmgtorch.errors import SolveError
from lmgtorch.solvers.answer import Answer
from lmgtorch.solvers.base import Solver
from lmgtorch.solvers.check.failures import Cause, Failure
from lmgtorch.solvers.check.verdict import MIN_SHARE
from lmgtorch.solvers.grid.actions import FINE_GRID_AXES
from lmgtorch.solvers.grid.newton import Newton
from lmgtorch.solvers.grid.solver import GridOptions, GridSolver
from lmgtorch.solvers.grid.value_iteration import ValueIteration
from lmgtorch.solvers.local.regulator import UnstabilisableError
from lmgtorch.solvers.neural.solver import Neural
from lmgtorch.solvers.problem import Problem
from lmgtorch.solvers.remedies import Attempt, remedied, sharpened
from lmgtorch.solvers.riccati import Riccati
from lmgtorch.task import Task

# By the number of state axes. A larger grid is solved only to value iteration's own tolerance, to save time.
_MOST_NODES_FOR_MORE_DIGITS = {1: 400_000, 2: 400_000, 3: 70_000}
# Up to the first number of state axes a default grid is useful, and up to the second it is still worth a try.
_USEFUL_GRID_AXES, _MOST_GRID_AXES = 4, 6
_NEARLY_AS_PREDICTED = 1.25


@dataclass(frozen=True, kw_only=True)
class Auto(GridOptions, Solver):
    """Chooses among the local law, a grid and a network. It never changes an option or a temperature that was given.

    Args:
        basis: The grid's basis. Naming one rules out the local law alone and the network.
        quick: Use a coarser grid than the default and try neither remedies nor the network, as when exploring for data.
    """

    basis: str | None = None
    quick: bool = False

    @property
    def tunes_loops(self) -> bool:
        return not self._asks_for_grid

    def validate(self, task: Task, device: torch.device) -> None:
        if self._asks_for_grid or len(task.state) <= _grid_axes(task):
            self._grid_solver(task).validate(task, device)

    def for_uncertainty(self, task: Task) -> Solver | None:
        for_a_grid = (self.basis, self.resolution, self.lookahead, self.action_nodes)
        return self._neural.for_uncertainty(task) if all(option is None for option in for_a_grid) else None

    def for_exploring(self, task: Task) -> Solver | None:
        network = self.for_uncertainty(task) if len(task.state) > _grid_axes(task) and self.local_law else None
        return network and network.for_exploring(task)

    def solve(self, problem: Problem) -> Answer:
        axes = len(problem.task.state)
        # On few axes a grid is quick and fine, and gives α its effect, so the local law alone is only a remedy there.
        local = self._local_attempt(problem) if axes > FINE_GRID_AXES and not self._asks_for_grid else None
        if local and local.passed and self._suffices(problem, local.passed):
            return local.passed
        network = self._network_attempt(problem) if axes > _grid_axes(problem.task) else None
        if network and network.passed:
            return _cheaper(problem, network.passed, local)
        if local and local.passed and (axes > _MOST_GRID_AXES or (network and not problem.target.may_be_beaten)):
            return local.passed
        if local and axes > _MOST_GRID_AXES:
            no_grid = f"No grid was tried, since one over {axes} state axes would be too coarse to help"
            raise SolveError(f"{_refusal({'the local law alone': local, 'the network': network})}. {no_grid}")

        # Gaussian actions have no remedies: their temperature is the price of action, and their grid is refined anyway.
        solver, has_remedies = self._grid_solver(problem.task), problem.task.bounded and not self.quick
        grid = Attempt.of(problem, solver)
        if answer := (sharpened(grid, solver) if grid.passed and has_remedies else grid).passed:
            return _cheaper(problem, answer, local)
        local = local or self._local_attempt(problem)
        if local.passed:
            return dataclasses.replace(local.passed, remedies=(*local.passed.remedies, "the local law alone"))
        # On four axes a remedy takes about as long as the network, and helps less often.
        if axes == _USEFUL_GRID_AXES and not network and (network := self._network_attempt(problem)) and network.passed:
            return dataclasses.replace(network.passed, remedies=("a network", *network.passed.remedies))
        most = 0 if not has_remedies else 1 if axes > _USEFUL_GRID_AXES else None
        grid, tried = remedied(grid, solver, most)
        if grid.passed:
            return grid.passed
        past_grids = {"the local law alone": local} if axes > _USEFUL_GRID_AXES and not self._asks_for_grid else {}
        raise SolveError(_refusal({"a grid": grid, **past_grids, "the network": network}, tried))

    @property
    def _neural(self) -> Neural:
        return Neural(local_law=self.local_law, checkpoint_seconds=self.checkpoint_seconds)

    def _may_use_network(self, problem: Problem) -> bool:
        target, law = problem.target, problem.target.law()
        # Minutes of training cannot mend a target that the actions are too weak for, or cannot reach.
        is_too_weak = isinstance(law, SolveError) and target.remark is not None
        can_be_held = problem.task.is_episodic or not (is_too_weak or isinstance(law, UnstabilisableError))
        return self.local_law and not self.quick and can_be_held and self.for_uncertainty(problem.task) is not None

    def _network_attempt(self, problem: Problem) -> Attempt | None:
        return Attempt.of(problem, self._neural) if self._may_use_network(problem) else None

    @property
    def _asks_for_grid(self) -> bool:
        return self.basis is not None or self.resolution is not None or not self.local_law

    def _local_attempt(self, problem: Problem) -> Attempt:
        has_fine_grid = not problem.task.bounded and len(problem.task.state) <= _USEFUL_GRID_AXES
        if self.basis is not None or not self.local_law or has_fine_grid:
            return Attempt(problem, None, Failure(Cause.INACCURATE, "the local law was ruled out"))
        return Attempt.of(problem, Riccati())

    def _suffices(self, problem: Problem, local: Answer) -> bool:
        """Whether a coarse grid or a network is not worth solving, given that the local law passes the check."""
        axes, check = len(problem.task.state), problem.check
        if problem.target.may_be_beaten and axes <= _MOST_GRID_AXES:
            return False
        if problem.modelled.model.members > 1:  # the law cannot steer round where they disagree
            on_mean = float(check(local).rollouts.cost[check.starts.is_main].mean())
            if (
                check.cost_on_members(local)
                > _NEARLY_AS_PREDICTED * on_mean + check.steps * problem.modelled.costs.negligible
            ):
                return False
        if (
            axes > _USEFUL_GRID_AXES and not problem.task.is_episodic
        ):  # the network may save the few given starts that the law loses
            return not check.starts.are_given or check(local).share == 1 or not self._may_use_network(problem)
        verdict = check(local)
        works = verdict.rollouts.works & check.starts.is_main
        spent = (verdict.rollouts.cost[works] - check.steps * local.step_cost).sum()
        predicted = local.value(check.starts.states[works]).sum()
        return verdict.share >= max(check.min_share, MIN_SHARE) and bool(spent <= _NEARLY_AS_PREDICTED * predicted)

    def _grid_solver(self, task: Task) -> GridSolver:
        options = {field.name: getattr(self, field.name) for field in dataclasses.fields(GridOptions)}
        basis = Newton(basis=self.basis, **options).bases(task)[0]
        if self.quick and self.resolution is None:
            options["resolution"] = basis.coarser().resolution
        if basis.name != "multilinear":
            return Newton(basis=self.basis, **options)
        if self.tolerance is None and basis.node_count <= _MOST_NODES_FOR_MORE_DIGITS.get(len(task.state), 0):
            options["tolerance"] = Newton.default_tolerance
        return ValueIteration(**options)


def _grid_axes(task: Task) -> int:
    """The most state axes on which a grid comes first. An episodic task is judged by its cost, and needs a fine one."""
    return _USEFUL_GRID_AXES if task.episode_steps is None else FINE_GRID_AXES


def _cheaper(problem: Problem, answer: Answer, local: Attempt | None) -> Answer:
    is_comparable = answer.local_law or problem.task.is_episodic
    if local and local.passed and is_comparable and problem.check.is_better(local.passed, answer):
        return local.passed
    return answer


def _refusal(attempts: dict[str, Attempt | None], remedies: Sequence[str] = ()) -> str:
    """The message of the attempt that came nearest to passing, and what else was tried."""
    made = {name: attempt for name, attempt in attempts.items() if attempt is not None}
    nearest = max(made, key=lambda name: made[name].score)
    others = [name if each.answer else f"{name} ({each.message})" for name, each in made.items() if name != nearest]
    tried = [*others, *remedies]
    return made[nearest].message + f". These were tried too, and failed: {'; '.join(tried)}" * bool(tried)

"""The plants of an uncertainty set, as the rollouts of a neural solve meet them."""

import torch
from jaxtyping import Float
from torch import Tensor

from lmgtorch.dynamics.exact import Exact
from lmgtorch.dynamics.frozen import FrozenModel
from lmgtorch.plants.base import Simulator
from lmgtorch.plants.imperfect import DELAY, GAIN, NOISE, Imperfect
from lmgtorch.plants.stand_in import StandIn
from lmgtorch.solvers.problem import Problem
from lmgtorch.task import Function

_TRIALS = 512


class Perturbations:
    """Each rollout keeps the gain, the delay and the noise of one plant in the set, or of the nominal one.

    A model takes one value of each parameter, so all rollouts share those of one plant, which is drawn for each batch.
    """

    def __init__(self, problem: Problem) -> None:
        task, modelled, inner = problem.task, problem.modelled, problem.modelled.model.inner
        plant = inner.plant if isinstance(inner, Exact) else StandIn(task, modelled.model, modelled.sample_states)
        nominal = Imperfect(plant, task.system)
        varied = [nominal.varied(changes) for changes in problem.uncertainty]
        self._problem, self._models = problem, [modelled.model]
        for each, changes in zip(varied, problem.uncertainty, strict=True):
            if changes.keys() - nominal.added().keys():
                assert isinstance(each.plant, Simulator)
                self._models.append(FrozenModel(each.plant.dynamics, task, modelled.device))
        added = [{GAIN: 1, DELAY: 0, NOISE: 0} | each.added() for each in (nominal, *varied)]
        distinct = dict.fromkeys((each[GAIN], each[DELAY], each[NOISE]) for each in added)
        self._settings = modelled.sample_states.new_tensor(list(distinct))
        self._longest_delay, self._has_noise = int(self._settings[:, 1].max()), bool(self._settings[:, 2].any())
        low, high, _ = task.state.bounds(self._settings)
        self._widths = high - low

    def draw_model(self, generator: torch.Generator) -> FrozenModel:
        return self._models[int(torch.randint(len(self._models), (), generator=generator))]

    def draw_settings(self, count: int, generator: torch.Generator) -> Float[Tensor, "count 3"]:
        return self._settings[torch.randint(len(self._settings), (count,), generator=generator).to(self._widths.device)]

    def idle_commands(self, count: int) -> Float[Tensor, "delay count action"]:
        """Those that are still on their way when an episode begins."""
        return self._problem.target.idle_action.expand(self._longest_delay, count, -1).clone()

    def readings(self, x: Tensor, settings: Tensor, generator: torch.Generator) -> Tensor | None:
        """None if every sensor is exact."""
        if not self._has_noise:
            return None
        return torch.addcmul(x, settings[:, 2:] * self._widths, torch.randn(x.shape, generator=generator).to(x))

    def applied(self, commands: list[Tensor], settings: Tensor) -> Tensor:
        """What the actuator does now, given the commands so far."""
        if len(self._settings) == 1:
            return commands[-1]
        action = commands[-1]
        for delay in range(1, self._longest_delay + 1):
            action = torch.where(settings[:, 1:2] == delay, commands[-1 - delay], action)
        return settings[:, :1] * action

    def mean_cost(self, policy: Function) -> float:
        """Of rollouts from the check's starts, spread over the set. Every call meets the same plants and noise."""
        task, costs, check = self._problem.task, self._problem.modelled.costs, self._problem.check
        starts, generator = check.starts.states[check.starts.is_main], torch.Generator().manual_seed(0)
        x, count = starts[torch.arange(max(_TRIALS, len(self._models))) % len(starts)], len(self._models)
        settings, commands = self.draw_settings(len(x), generator), [*self.idle_commands(len(x))]
        total, goes_on = x.new_zeros(len(x)), x.new_ones(len(x), dtype=torch.bool)
        for _ in range(check.steps):
            readings = self.readings(x, settings, generator)
            commands.append(policy(x if readings is None else readings))
            total += goes_on * (costs.of_states(x) + costs.of_actions(commands[-1]))
            parts = zip(
                self._models, x.tensor_split(count), self.applied(commands, settings).tensor_split(count), strict=True
            )
            ahead = task.state.confine(torch.cat([model.forward(own, u) for model, own, u in parts]))
            x, goes_on = ahead, goes_on & ~task.arrives(x, ahead)
        return float(total.mean())

"""The plants of an uncertainty set, as the rollouts of a neural solve meet them."""

import copy

import torch
from jaxtyping import Float
from torch import Tensor

from lmgtorch.dynamics.exact import Exact
from lmgtorch.dynamics.frozen import FrozenModel
from lmgtorch.dynamics.mlp import MLP
from lmgtorch.plants.base import Simulator
from lmgtorch.plants.imperfect import DELAY, GAIN, NOISE, PUSH, Imperfect, pushes
from lmgtorch.plants.stand_in import StandIn
from lmgtorch.solvers.problem import Problem
from lmgtorch.task import Function

_TRIALS = 512


class Perturbations:
    """Each rollout keeps the gain, the delay, the noise and the pushes of one plant in the set, or of the nominal one.

    A model takes one value of each parameter, so all rollouts share those of one plant, which is drawn for each batch.
    """

    def __init__(self, problem: Problem) -> None:
        task, modelled, inner = problem.task, problem.modelled, problem.modelled.model.inner
        plant = inner.plant if isinstance(inner, Exact) else StandIn(task, modelled.model, modelled.sample_states)
        nominal = Imperfect(plant, task.system)
        varied = [nominal.varied(changes) for changes in problem.uncertainty]
        self._problem, self._models = problem, [_quickened(modelled.model)]
        for each, changes in zip(varied, problem.uncertainty, strict=True):
            if changes.keys() - nominal.added().keys():
                assert isinstance(each.plant, Simulator)
                self._models.append(FrozenModel(each.plant.dynamics, task, modelled.device))
        added = [{GAIN: 1, DELAY: 0, NOISE: 0, PUSH: 0} | each.added() for each in (nominal, *varied)]
        distinct = dict.fromkeys((each[GAIN], each[DELAY], each[NOISE], each[PUSH]) for each in added)
        self._settings = modelled.sample_states.new_tensor(list(distinct))
        gains, delays, noises, sizes = zip(*distinct, strict=True)
        self._has_gain, self._longest_delay = set(gains) != {1}, int(max(delays))
        self._has_noise, self._has_pushes = any(noises), any(sizes)
        low, high, _ = task.state.bounds(self._settings)
        self._widths = high - low

    def draw_model(self, generator: torch.Generator) -> FrozenModel:
        return self._models[int(torch.randint(len(self._models), (), generator=generator))]

    def draw_settings(self, count: int, generator: torch.Generator) -> Float[Tensor, "count 4"]:
        return self._settings[torch.randint(len(self._settings), (count,), generator=generator).to(self._widths.device)]

    def idle_actions(self, count: int) -> Float[Tensor, "delay count action"]:
        """Those that are still on their way when an episode begins."""
        return self._problem.target.idle_action.expand(self._longest_delay, count, -1).clone()

    def readings(self, x: Tensor, settings: Tensor, generator: torch.Generator) -> Tensor | None:
        """None if every sensor is exact."""
        if not self._has_noise:
            return None
        return torch.addcmul(x, settings[:, 2:3] * self._widths, torch.randn(x.shape, generator=generator).to(x))

    def delayed(self, commands: list[Tensor], settings: Tensor) -> Tensor:
        """The one of the commands so far that takes effect now."""
        command = commands[-1]
        for delay in range(1, self._longest_delay + 1):
            command = torch.where(settings[:, 1:2] == delay, commands[-1 - delay], command)
        return command

    def amplified(self, actions: Tensor, settings: Tensor) -> Tensor:
        return settings[:, :1] * actions if self._has_gain else actions

    def pushed(self, x: Tensor, settings: Tensor, generator: torch.Generator) -> Tensor:
        return x + settings[:, 3:] * pushes(self._problem.task, x, generator) if self._has_pushes else x

    def mean_cost(self, policy: Function) -> float:
        """Of rollouts from the check's starts, spread over the set. Every call meets the same plants and noise."""
        task, costs, check = self._problem.task, self._problem.modelled.costs, self._problem.check
        starts, generator = check.starts.states[check.starts.is_main], torch.Generator().manual_seed(0)
        x, count = starts[torch.arange(max(_TRIALS, len(self._models))) % len(starts)], len(self._models)
        settings, commands = self.draw_settings(len(x), generator), [*self.idle_actions(len(x))]
        total, goes_on = x.new_zeros(len(x)), x.new_ones(len(x), dtype=torch.bool)
        penalty = self._problem.penalty * costs.scale
        for _ in range(check.steps):
            readings = self.readings(x, settings, generator)
            commands.append(policy(x if readings is None else readings))
            total += goes_on * (costs.of_states(x) + costs.of_actions(x, commands[-1]))
            actions = self.amplified(self.delayed(commands, settings), settings)
            parts = zip(self._models, x.tensor_split(count), actions.tensor_split(count), strict=True)
            ahead = torch.cat([model.forward(own, u) for model, own, u in parts])
            ahead = task.state.confine(self.pushed(ahead, settings, generator))
            total += goes_on * penalty * task.trespasses(x, ahead)
            x, goes_on = ahead, goes_on & ~task.arrives(x, ahead)
        return float(total.mean())


def _quickened(model: FrozenModel) -> FrozenModel:
    if isinstance(model.inner, MLP):
        model = copy.deepcopy(model)
        assert isinstance(model.inner, MLP)
        model.inner.is_quick = True
        model.inner.network.float()
    return model

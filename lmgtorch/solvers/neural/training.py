"""One step of the neural solver: roll the chain on, improve its policy, and fit v to what the rollouts cost."""

import copy

import torch
from jaxtyping import Float
from torch import Tensor

from lmgtorch.control.controller import Controller
from lmgtorch.networks.features import Features
from lmgtorch.networks.perceptron import Perceptron
from lmgtorch.networks.soap import Soap
from lmgtorch.networks.truncated_normal import TruncatedNormal, tilt_with_mean
from lmgtorch.policies.network import NetworkPolicy
from lmgtorch.solvers.local.target import VerifiedLaw
from lmgtorch.solvers.neural.chain import Chain, Rollouts
from lmgtorch.solvers.neural.perturbations import Perturbations
from lmgtorch.solvers.problem import Problem
from lmgtorch.values.network import NetworkValue

_POLICY_WIDTH, _VALUE_WIDTH = 64, 96
_VALUE_BATCHES, _VALUE_BATCH = 4, 512
_TRACE = 0.95
_FIRST_DEVIATION, _FIRST_ROOT = 0.25, 0.3
_POLICY_RATE = 0.6  # of the rate for v, which must keep up with the policy
# At α = 1 the chain is the baseline itself, and shows nothing of the controller.
_HIGHEST_ALPHA = 0.999


class Training:
    """The networks compute in float32, and the states stay in float64.

    Args:
        horizon: The steps over which costs count, if the task has no discount.
    """

    def __init__(self, problem: Problem, horizon: int, seed: int) -> None:
        self._problem, self._generator = problem, torch.Generator().manual_seed(seed)
        self.horizon, self.discount = horizon, problem.task.discount or 1 - 1 / horizon
        self._value, self._policy = _first_parts(problem, min(horizon, 1 / (1 - self.discount)), self._generator)
        self.is_warm = _take_weights(problem.init, self._value, self._policy)
        self._lagging = copy.deepcopy(self._value.network)
        self.perturbations = Perturbations(problem)
        self._chain = Chain(problem, self.perturbations, self._policy, horizon, self._generator)
        self._value_optimiser = Soap(self._value.network.requires_grad_())
        self._policy_optimiser = Soap(self._policy.network.requires_grad_())

    def step(self, rate: float, heat: float) -> float:
        """Returns the RMS of the equation's residual along the rollouts."""
        with torch.enable_grad():
            rollouts = self._chain.advance(heat)
            ahead = self._values_ahead(rollouts)
            # The gradient also passes through v at every step, which alone shows it a goal or a jump in the cost.
            returns = self._returns(rollouts, ahead)
            total = returns[0] / self._value.scale
            # Dividing by the root lets cheap rollouts near the target count beside costly ones far from it.
            self._policy_optimiser.descend((total / (total.detach().abs() + 1e-4).sqrt()).mean(), _POLICY_RATE * rate)
        rows, targets = rollouts.is_on_the_way[:-1], returns.detach()
        self._fit_value(rollouts.features[:-1].detach()[rows], targets[rows], rate)
        residuals = (rollouts.costs[1:] + self.discount * ahead[1:] - ahead[:-1]).detach()
        return float((residuals.square().sum() / rows[1:].sum().clamp(min=1)).sqrt())

    def weights(self) -> Float[Tensor, " weights"]:
        return torch.cat([self._value.network.weights, self._policy.network.weights])

    def go_back_to(self, weights: Tensor) -> None:
        of_value, of_policy = weights.tensor_split([len(self._lagging.weights)])
        for network, own in (
            (self._value.network, of_value),
            (self._lagging, of_value),
            (self._policy.network, of_policy),
        ):
            network.load_state_dict(Perceptron(network.sizes, own).state_dict())

    def parts(self, weights: Tensor) -> tuple[NetworkValue, NetworkPolicy]:
        """Copies in float64 that have these weights."""
        value, policy = copy.deepcopy(self._value), copy.deepcopy(self._policy)
        of_value, of_policy = weights.tensor_split([len(value.network.weights)])
        value.network = Perceptron(value.network.sizes, of_value.to(value.features.centre))
        policy.network = Perceptron(policy.network.sizes, of_policy.to(value.features.centre))
        return value.double(), policy.double()

    def state(self) -> dict[str, Tensor]:
        """All that a later step depends on."""
        networks = (self._value.network, self._policy.network, self._lagging)
        tensors = [
            *(each for network in networks for each in network.parameters()),
            *self._value_optimiser.state,
            *self._policy_optimiser.state,
            *(self._chain.states, self._chain.settings, self._chain.recent_commands),
        ]
        return {"generator": self._generator.get_state()} | {
            str(index): each.data for index, each in enumerate(tensors)
        }

    def restore(self, state: dict[str, Tensor]) -> None:
        for name, tensor in self.state().items():
            tensor.copy_(state[name])
        self._generator.set_state(state["generator"])

    def _values_ahead(self, rollouts: Rollouts) -> Float[Tensor, "steps n"]:
        """v after each step. It is 0 in the goal, but keeps the slope that it had just outside: sooner is better."""
        before, after, goes_on = rollouts.features[:-1], rollouts.features[1:], rollouts.is_on_the_way[1:]
        if self._problem.task.goal is not None:
            after = after + ~goes_on[..., None] * (before - after).detach()
        values = self._value.scale * self._lagging.forward(after)[..., 0].square()
        return (values - ~goes_on * values.detach()) * rollouts.is_on_the_way[:-1]

    def _returns(self, rollouts: Rollouts, ahead: Tensor) -> Float[Tensor, "steps n"]:
        """TD(0.95) from each step: a mean of the estimates that follow the rollout for some steps and then take v."""
        steps = torch.arange(len(ahead), device=ahead.device)
        is_last = (steps == len(ahead) - 1)[:, None] | ~rollouts.is_on_the_way[1:]
        from_value = self.discount * torch.where(is_last, 1, 1 - _TRACE) * ahead
        return ((self.discount * _TRACE) ** (steps - steps[:, None])).triu() @ (rollouts.costs + from_value)

    def _fit_value(self, features: Tensor, targets: Tensor, rate: float) -> None:
        network, roots = self._value.network, (targets / self._value.scale).clamp(min=0).sqrt()
        for rows in torch.randint(len(roots), (_VALUE_BATCHES, _VALUE_BATCH), generator=self._generator).to(
            roots.device
        ):
            with torch.enable_grad():
                self._value_optimiser.descend((network(features[rows])[:, 0] - roots[rows]).square().mean(), rate)
        for lagging, current in zip(self._lagging.parameters(), network.parameters(), strict=True):
            lagging.lerp_(current.detach(), 0.5)


def _first_parts(problem: Problem, steps: float, generator: torch.Generator) -> tuple[NetworkValue, NetworkPolicy]:
    """The policy starts at the action that holds the target."""
    task, rest, features = problem.task, problem.target.rest, _features(problem)
    low, high, _ = task.action.bounds(features.centre)
    holding = torch.zeros_like(low) if rest is None else (2 * rest.action - low - high) / (high - low)
    outputs = TruncatedNormal(holding, torch.full_like(holding, _FIRST_DEVIATION)).to_outputs().float()
    of_value, of_policy = (
        Perceptron.untrained([features.count, width, width, len(first)], first, generator)
        for width, first in ((_VALUE_WIDTH, outputs.new_full((1,), _FIRST_ROOT)), (_POLICY_WIDTH, outputs))
    )
    # As on a grid, the mean of π⁰ is the action that holds the target.
    tilt = holding.new_tensor([tilt_with_mean(mean) for mean in holding.tolist()])
    value = NetworkValue(features, of_value, problem.modelled.costs.typical * steps)
    policy = NetworkPolicy(task.system, features, of_policy, min(problem.game.alpha, _HIGHEST_ALPHA), tilt)
    return value, policy


def _take_weights(init: Controller | None, value: NetworkValue, policy: NetworkPolicy) -> bool:
    """Returns whether `init` had networks that fit."""
    earlier = {type(part): part for part in (() if init is None else init.modules())}
    old_value, old_policy = earlier.get(NetworkValue), earlier.get(NetworkPolicy)
    if not (isinstance(old_value, NetworkValue) and isinstance(old_policy, NetworkPolicy)):
        return False
    if (old_value.network.sizes, old_policy.network.sizes) != (value.network.sizes, policy.network.sizes):
        return False
    value.network.load_state_dict(old_value.network.state_dict())
    policy.network.load_state_dict(old_policy.network.state_dict())
    value.scale = old_value.scale
    return True


def _features(problem: Problem) -> Features:
    task, centre, gain, factor = problem.task, problem.target.state, None, None
    if isinstance(law := problem.target.law(), VerifiedLaw):
        low, high, _ = task.action.bounds(centre)
        gain, factor = law.regulator.gain * (2 / (high - low))[:, None], law.region.factor
    features = Features(task.state, centre, gain, factor)
    features.projection = features.projection.float()  # the centre keeps the digits of the states
    return features

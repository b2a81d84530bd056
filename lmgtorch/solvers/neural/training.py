"""One step of the neural solver: roll the chain on, improve its policy, and fit v to what the rollouts cost."""

import copy

import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn import functional

from lmgtorch.baselines.bounded import BoundedBaseline
from lmgtorch.control.controller import Controller
from lmgtorch.networks.action_layout import ActionLayout
from lmgtorch.networks.features import Features
from lmgtorch.networks.perceptron import Perceptron
from lmgtorch.networks.soap import WARM_UP, Soap
from lmgtorch.networks.truncated_normal import tilt_with_mean
from lmgtorch.policies.network import NetworkPolicy, family_for
from lmgtorch.solvers.local.target import VerifiedLaw
from lmgtorch.solvers.neural.chain import Chain, Rollouts
from lmgtorch.solvers.neural.imitation import Imitation
from lmgtorch.solvers.neural.perturbations import Perturbations
from lmgtorch.solvers.problem import Problem
from lmgtorch.space import Choice
from lmgtorch.values.network import NetworkValue

_POLICY_WIDTH, _VALUE_WIDTH = 64, 96
_VALUE_BATCHES, _VALUE_BATCH = 4, 512
_TRACE = 0.95
_LONGEST_EPISODE = 250
_SHORTER, _SHORTEST_DISCOUNT = 4, 0.95
_FIRST_ROOT = 0.3
_FLAT_FROM, _SATURATION_WEIGHT = 2.0, 1e-3
_UNLIKELY_FROM = 5.0
_POLICY_WARM_UP = 60  # steps. While v is still wrong, a quick policy would run into its limits and stay there
# At α = 1 the chain is the baseline itself, and shows nothing of the controller.
_HIGHEST_ALPHA = 0.999


class Training:
    """The networks compute in float32, and the states stay in float64.

    Args:
        horizon: The steps over which costs count, if the task has no discount.
        law: The local law that will take over near the target, if any.
    """

    def __init__(self, problem: Problem, horizon: int, law: VerifiedLaw | None, seed: int) -> None:
        self._problem, self._generator = problem, torch.Generator().manual_seed(seed)
        self.horizon, self.discount = horizon, problem.task.discount or 1 - 1 / horizon
        episode = min(horizon, _LONGEST_EPISODE)
        self._value, self._policy = _first_parts(problem, min(episode, 1 / (1 - self.discount)), self._generator)
        self.has_inherited = _take_weights(problem.init, self._value, self._policy)
        self._lagging = copy.deepcopy(self._value.network)
        self.perturbations = Perturbations(problem)
        self._chain = Chain(problem, self.perturbations, self._policy, self._ranking, episode, self._generator)
        self._imitation = law and Imitation(problem, law, self._policy, self._generator)
        self._value_optimiser = Soap(self._value.network.requires_grad_().layers)
        warm_up = WARM_UP if self.has_inherited else _POLICY_WARM_UP
        self._policy_optimiser = Soap(self._policy.network.requires_grad_().layers, warm_up)

    def step(self, rate: float, easing: float) -> float:
        """Returns the RMS of the equation's residual along the rollouts. `easing` shortens the horizon."""
        shorter = max(
            self.discount - (_SHORTER**easing - 1) * (1 - self.discount), min(self.discount, _SHORTEST_DISCOUNT)
        )
        with torch.enable_grad():
            rollouts = self._chain.advance(easing)
            ahead = self._values_ahead(rollouts)
            # The gradient also passes through v at every step, which alone shows it a goal or a jump in the cost.
            returns = self._returns(rollouts, ahead, shorter)
            total = returns[0] / self._value.scale
            # Dividing by the root lets cheap rollouts near the target count beside costly ones far from it.
            loss = (total / (total.detach().abs() + 1e-4).sqrt()).mean()
            loss = loss + self._saturation(rollouts.features[0]) + (self._imitation.loss() if self._imitation else 0)
            self._policy_optimiser.descend(loss, rate)
        rows, targets = rollouts.is_on_the_way[:-1], returns.detach()
        self._fit_value(rollouts.features[:-1].detach()[rows], targets[rows], rate)
        residuals = (rollouts.costs[1:] + shorter * ahead[1:] - ahead[:-1]).detach()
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

    def _ranking(self, x: Tensor) -> Tensor:
        """Rises with v."""
        return self._lagging.forward(self._value.features.forward(x))[:, 0].abs() * ~self._problem.task.in_goal(x)

    def _saturation(self, features: Tensor) -> Tensor:
        """A penalty that keeps the outputs out of the flat ends of a tanh or a softmax, where they would stick."""
        of_continuous, exponents = self._policy.network.forward(features).split(self._policy.layout.output_sizes, -1)
        excess: Tensor = (of_continuous.abs() - _FLAT_FROM) * self._problem.task.bounded
        if self._policy.layout.choices:
            excess = torch.cat([excess, exponents.amax(-1, keepdim=True) - exponents - _UNLIKELY_FROM], dim=-1)
        return _SATURATION_WEIGHT * excess.clamp(min=0).square().sum(-1).mean()

    def _values_ahead(self, rollouts: Rollouts) -> Float[Tensor, "steps n"]:
        """v after each step. It is 0 in the goal, but keeps the slope that it had just outside: sooner is better."""
        before, after, goes_on = rollouts.features[:-1], rollouts.features[1:], rollouts.is_on_the_way[1:]
        if self._problem.task.goal is not None:
            after = after + ~goes_on[..., None] * (before - after).detach()
        values = self._value.scale * self._lagging.forward(after)[..., 0].square()
        return (values - ~goes_on * values.detach()) * rollouts.is_on_the_way[:-1]

    def _returns(self, rollouts: Rollouts, ahead: Tensor, discount: float) -> Float[Tensor, "steps n"]:
        """TD(0.95) from each step: a mean of the estimates that follow the rollout for some steps and then take v."""
        steps = torch.arange(len(ahead), device=ahead.device)
        is_last = (steps == len(ahead) - 1)[:, None] | ~rollouts.is_on_the_way[1:]
        from_value = discount * torch.where(is_last, 1, 1 - _TRACE) * ahead
        return ((discount * _TRACE) ** (steps - steps[:, None])).triu() @ (rollouts.costs + from_value)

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
    layout = ActionLayout(task.system, features.centre)
    holding = features.centre.new_zeros(len(task.action)) if rest is None else layout.scaled(rest.action)
    of_continuous = family_for(task).first_outputs(holding[layout.continuous])
    outputs = functional.pad(of_continuous, (0, layout.output_sizes[1])).float()
    of_value, of_policy = (
        Perceptron.untrained([features.count, width, width, len(first)], first, generator)
        for width, first in ((_VALUE_WIDTH, outputs.new_full((1,), _FIRST_ROOT)), (_POLICY_WIDTH, outputs))
    )
    value = NetworkValue(features, of_value, problem.modelled.costs.typical * steps)
    alpha = min(problem.game.alpha, _HIGHEST_ALPHA)
    return value, NetworkPolicy(task.system, features, of_policy, alpha, holding.new_tensor(_tilt(problem, holding)))


def _tilt(problem: Problem, holding: Float[Tensor, " action"]) -> list[float]:
    """As on a grid, the mean of π⁰ is the action that holds the target."""
    task, rest = problem.task, problem.target.rest
    if rest is None or not task.bounded:
        return [0.0] * len(holding)
    of_nodes = BoundedBaseline(task.system, nodes=2).tilt_toward(rest.action)
    return [
        tilt if isinstance(axis, Choice) else tilt_with_mean(mean)
        for axis, tilt, mean in zip(task.action.axes, of_nodes, holding.tolist(), strict=True)
    ]


def _take_weights(init: Controller | None, value: NetworkValue, policy: NetworkPolicy) -> bool:
    """Returns whether `init` had networks that fit."""
    earlier = {type(part): part for part in (() if init is None else init.modules())}
    old_value, old_policy = earlier.get(NetworkValue), earlier.get(NetworkPolicy)
    if not (isinstance(old_value, NetworkValue) and isinstance(old_policy, NetworkPolicy)):
        return False
    if old_policy.system.action != policy.system.action:
        return False
    for new, old in ((value.network, old_value.network), (policy.network, old_policy.network)):
        # The local law's inputs come last, and one of the two models may have no law.
        weights, inputs = old.state_dict(), new.sizes[0]
        first = functional.pad(weights["matrices.0"], (0, inputs - old.sizes[0]))
        matrix, shift = policy.features.in_terms_of(old_policy.features, first)
        weights["matrices.0"], weights["biases.0"] = first @ matrix, weights["biases.0"] + first @ shift
        new.load_state_dict(weights)
    value.scale = old_value.scale
    return True


def _features(problem: Problem) -> Features:
    task, centre, gain, factor = problem.task, problem.target.state, None, None
    if isinstance(law := problem.target.law(), VerifiedLaw):
        low, high, _ = task.action.bounds(centre)
        gain, factor = law.regulator.gain * (2 / (high - low))[:, None], law.surroundings
    features = Features(task.state, centre, gain, factor)
    features.projection = features.projection.float()  # the centre keeps the digits of the states
    return features

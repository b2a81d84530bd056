"""Rollouts of the game's chain (Eq. 9) through the model, and what they cost.

With τ = λ/(1−α), the soft expectation is S[y] = min over π of E_π[y] + τ·KL(π‖π⁰), and the chain is the π that
attains it. So v is the cost to go of the best random policy that pays τ·KL at each step, and the equation can be
imposed along that policy's rollouts.
"""

from functools import partial
from typing import NamedTuple

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from lmgtorch.dynamics.frozen import FrozenModel
from lmgtorch.errors import InputError
from lmgtorch.networks.categorical import Categorical
from lmgtorch.networks.normal import Normal
from lmgtorch.networks.truncated_normal import TruncatedNormal
from lmgtorch.policies.network import NetworkPolicy
from lmgtorch.solvers.local.target import VerifiedLaw
from lmgtorch.solvers.neural.barrier import Barrier
from lmgtorch.solvers.neural.gradients import differentiable
from lmgtorch.solvers.neural.limits import Limits
from lmgtorch.solvers.neural.members import adverse_step
from lmgtorch.solvers.neural.perturbations import Perturbations
from lmgtorch.solvers.neural.restarts import restart_states
from lmgtorch.solvers.problem import Problem
from lmgtorch.task import Function

ROLLOUTS, STEPS = 256, 16
_CLIP_EVERY, _LARGEST_GRADIENT = 4, 5  # steps, and medians
_HOTTER, _CHEAPER = 2, 10
# No gradient shows the way to a goal or round an obstacle. A chain that diffuses finds it, and v then shows it.
_HOTTER_TO_SEARCH = 40
_TAIL = 1e-4
_ARRIVED = 0.25  # a squared distance, which is 1 on the boundary of the local law's region


class Rollouts(NamedTuple):
    """The costs and the features can be differentiated with respect to the policy's weights."""

    features: Float[Tensor, "steps+1 n feature"]
    costs: Float[Tensor, "steps n"]
    is_on_the_way: Bool[Tensor, "steps+1 n"]
    """False once the goal has been reached."""


class Chain:
    """A batch of rollouts that goes on from one call to the next.

    Between two calls, each restarts if it has arrived or is outside the ranges, and otherwise after `episode_steps` on
    average.
    """

    def __init__(
        self,
        problem: Problem,
        perturbations: Perturbations,
        policy: NetworkPolicy,
        value: Function,
        episode_steps: int,
        generator: torch.Generator,
    ) -> None:
        task, modelled, x = problem.task, problem.modelled, problem.modelled.sample_states
        self._problem, self._task, self._policy, self._generator = problem, task, policy, generator
        self._value = value
        self._softness, self._episode_steps = problem.game.temperature / (1 - policy.alpha), episode_steps
        self._state_cost = differentiable("the cost", lambda x: task.state_cost(task.state.wrap(x)), x)
        self._action_cost = None
        if task.has_action_cost:
            self._action_cost = differentiable("the action cost", task.cost_of_action, x, modelled.sample_actions)
        self._first_heat = _HOTTER_TO_SEARCH if task.goal or task.forbidden else _HOTTER
        self._limits = Limits(modelled)
        self._barrier = None if task.forbidden is None else Barrier(problem)
        self._restarts, self._perturbations = restart_states(problem, generator), perturbations
        self.states, self.settings, self.recent_commands = self._new_episodes()

    def advance(self, easing: float) -> Rollouts:
        """`easing` makes the chain more random, and actions and the barrier cheaper, so that rest is no optimum."""
        policy, perturbations, generator, x = self._policy, self._perturbations, self._generator, self.states
        model, layout = perturbations.draw_model(generator), policy.layout
        shape = (STEPS, ROLLOUTS, len(layout.continuous) + bool(layout.choices))
        draws = torch.rand(shape, generator=generator).clamp(_TAIL, 1 - _TAIL).to(x)
        states, features, commands, chains, reached = [x], [policy.features.forward(x)], [*self.recent_commands], [], []
        for step, draw in enumerate(draws, start=1):
            readings = perturbations.readings(x, self.settings, generator)
            chains.append(policy.chain(features[-1] if readings is None else policy.features.forward(readings)))
            commands.append(self._command(*chains[-1], draw))
            commands[-1].register_hook(_without_nan)
            ahead = self._next_states(model, x, perturbations.delayed(commands, self.settings))
            reached.append(perturbations.pushed(ahead, self.settings, generator))
            ahead = self._limits.held(reached[-1])
            x = ahead if self._barrier is None else self._barrier.blocked(x, ahead)
            if x.requires_grad:
                x.register_hook(_without_nan if step % _CLIP_EVERY else self._clipped)
            states.append(x)
            features.append(policy.features.forward(x))

        path, actions, unconfined = torch.stack(states), torch.stack(commands), torch.stack(reached)
        self._require_finite("the model", unconfined.sum(-1), path)
        costs = self._step_costs(path, actions[-STEPS:], _CHEAPER**-easing)
        costs = costs + self._first_heat**easing * self._softness * self._divergences(chains)
        self._require_finite("the cost", costs, path)
        costs = costs + self._limits.cost(path[:-1], unconfined)
        if self._barrier is not None:
            costs = costs + _CHEAPER**-easing * self._barrier(path[1:].flatten(0, 1)).view_as(costs)
        arrivals = self._task.arrives(path[:-1].detach(), path[1:].detach())
        is_on_the_way = torch.cat([torch.zeros_like(arrivals[:1]), arrivals]).cumsum(0) == 0
        self._go_on(x.detach(), actions[STEPS:].detach(), ~is_on_the_way[-1] | self._limits.is_past(reached[-1]))
        return Rollouts(torch.stack(features), costs.float() * is_on_the_way[:-1], is_on_the_way)

    def _command(self, continuous: TruncatedNormal | Normal, choices: Categorical | None, draw: Tensor) -> Tensor:
        layout = self._policy.layout
        if choices is None:
            return layout.unscaled(continuous.sample(draw))
        return torch.cat([layout.unscaled(continuous.sample(draw[:, :-1])), choices.sample(draw[:, -1:])], dim=1)

    def _next_states(self, model: FrozenModel, x: Tensor, command: Tensor) -> Float[Tensor, "n state"]:
        """The model is tried with every combination of choices, so it needs no gradient with respect to those."""
        step = partial(adverse_step, model, game=self._problem.game, value=self._value, generator=self._generator)
        if not self._policy.layout.choices:
            return step(x, self._perturbations.amplified(command, self.settings))
        actions, weights = self._policy.layout.alternatives(command)
        actions = self._perturbations.amplified(actions.flatten(1), self.settings).view(-1, actions.shape[-1])
        ahead = step(x.repeat_interleave(weights.shape[1], 0), actions).view(*weights.shape, -1)
        return x + (weights[..., None] * self._task.state.wrap(ahead - x[:, None])).sum(1)

    def _step_costs(self, path: Tensor, commands: Tensor, effort: float) -> Float[Tensor, "steps n"]:
        costs = self._problem.modelled.costs
        total = self._state_cost(path[:-1].flatten(0, 1)) - costs.state_floor
        if self._action_cost is not None:
            actions, weights = self._policy.layout.alternatives(commands.flatten(0, 1))
            x = path[:-1].flatten(0, 1).repeat_interleave(weights.shape[1], 0)
            added = self._action_cost(x, actions.flatten(0, 1)) - costs.action_floor
            # A joint cost may be what rewards acting at all, so it is never eased.
            total = total + (1 if self._task.has_joint_cost else effort) * (weights * added.view_as(weights)).sum(1)
        return total.view(commands.shape[:2])

    def _divergences(
        self, chains: list[tuple[TruncatedNormal | Normal, Categorical | None]]
    ) -> Float[Tensor, "steps n"]:
        policy, (continuous, choices) = self._policy, zip(*chains, strict=True)
        total = policy.family(*map(torch.stack, zip(*continuous, strict=True))).divergence(policy.continuous_tilt)
        if policy.layout.choices:
            stacked = Categorical(torch.stack([each.log_shares for each in choices]))
            total = total + stacked.divergence(policy.choice_baseline)
        return total

    def _go_on(self, x: Tensor, commands: Tensor, has_ended: Bool[Tensor, " n"]) -> None:
        is_due = torch.rand(ROLLOUTS, generator=self._generator).to(x.device) < STEPS / self._episode_steps
        if isinstance(law := self._problem.target.law(), VerifiedLaw):
            is_due |= law.region.forward(self._task.state.wrap(x - law.regulator.state)) <= _ARRIVED
        self.states, self.settings, self.recent_commands = (
            torch.where((has_ended | is_due)[:, None], new, old)
            for new, old in zip(self._new_episodes(), (self._task.state.wrap(x), self.settings, commands), strict=True)
        )

    def _new_episodes(self) -> tuple[Tensor, Tensor, Tensor]:
        rows = torch.randint(len(self._restarts), (ROLLOUTS,), generator=self._generator)
        states, settings = (
            self._restarts[rows.to(self._restarts.device)],
            self._perturbations.draw_settings(ROLLOUTS, self._generator),
        )
        return states, settings, self._policy.layout.command_for(self._perturbations.idle_actions(ROLLOUTS))

    def _require_finite(self, name: str, results: Float[Tensor, "steps n"], path: Tensor) -> None:
        if len(bad := (~results.isfinite()).nonzero()):
            raise InputError(
                f"{name} returned a non-finite number at {self._task.state.label(path[bad[0, 0], bad[0, 1]])}; "
                "it must be finite over the declared ranges"
            )

    def _clipped(self, gradient: Tensor) -> Tensor:
        """Near an unstable motion a few rollouts have huge gradients, which would drown all the others."""
        gradient = _without_nan(gradient)
        low, high, _ = self._task.state.bounds(gradient)
        norms = (gradient * (high - low)).norm(dim=-1, keepdim=True)
        median = norms.masked_fill(norms == 0, torch.nan).nanmedian()
        return gradient.mul((_LARGEST_GRADIENT * median / norms).nan_to_num(1).clamp(max=1))


def _without_nan(gradient: Tensor) -> Tensor:
    """A root of zero in one rollout, as when a tank is empty, must not spoil the gradient of all the others."""
    return gradient.nan_to_num(0, 0, 0)

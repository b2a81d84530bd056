"""Gather an environment's whole observations round by round, and infer from them what its task leaves open."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from jaxtyping import Bool, Float
from torch import Tensor, nn

from lmgtorch import seeds
from lmgtorch.control.controller import Controller
from lmgtorch.data.collect import collect
from lmgtorch.data.transitions import Transitions
from lmgtorch.dynamics.fitting import Fitted
from lmgtorch.environments.objective import Accuracy, Objective, fit_objective
from lmgtorch.environments.observations import MOST_STATES, Selection, select_state, state_space, too_many
from lmgtorch.environments.polynomial import explains
from lmgtorch.environments.termination import best_rate, break_even, is_falling
from lmgtorch.errors import InputError
from lmgtorch.plants.environment import Gymnasium, dt_of, make
from lmgtorch.plants.translation import Translation
from lmgtorch.space import Choice, Range, Space
from lmgtorch.storage import without_nones
from lmgtorch.task import System, Task
from lmgtorch.tuning.rounds import Posed

LEARNED = "learned"
"""The name by which a task's settings ask for a learned cost, action cost or goal."""
_STARTS, _RECENT_ROUNDS = 256, 2
_GENTLE = 0.3
_MOST_UNEXPLAINED, _LOWEST_RANK = 0.5, 0.75
_STEPS_WITHOUT_A_LIMIT, _STEPS_OF_A_TRIAL = 1000, 30_000
_UNBOUNDED = Range(-1e100, 1e100)
_BEYOND_THE_DATA = 0.05  # of the ranges

Settings = Mapping[str, Any]


class Inferred(NamedTuple):
    settings: dict[str, Any]
    """The whole task, in the form of a task file."""
    objective: Objective | None
    accuracy: Accuracy | None
    left_out: dict[int, str]
    """The reason for each observation that is not part of the state."""


def is_open(task: object) -> bool:
    """Whether a task's settings leave anything to be inferred from an environment."""
    if not (isinstance(task, Mapping) and isinstance(plant := task.get("plant"), Mapping)):
        return False
    is_missing = any(task.get(key) is None for key in ("state", "action", "dt", "cost"))
    return plant.get("name") == "gymnasium" and "_target_" not in plant and (is_missing or learns_objective(task))


def learns_objective(task: Settings) -> bool:
    return any(is_learned(task.get(key)) for key in ("cost", "action_cost", "goal"))


def is_learned(settings: object) -> bool:
    return isinstance(settings, Mapping) and settings.get("name") == LEARNED


class Study:
    """The subject of rounds of learning whose task changes as the data grow.

    Args:
        task: The user's settings. Whatever they give is kept.
        build: From what was inferred to the task, and to a model for it that has yet to be fitted.
    """

    is_fixed = False
    inferred: Inferred
    starts: Tensor
    observations: Transitions
    """All steps so far."""

    def __init__(
        self,
        task: Settings,
        build: Callable[[Inferred], tuple[Task, nn.Module]],
        episode_steps: int | None,
        action_share: float,
        seed: int,
    ) -> None:
        self._given = without_nones(task)
        self._build, self._episode_steps, self._action_share, self._seed = build, episode_steps, action_share, seed
        plant = without_nones(task["plant"])
        if unknown := plant.keys() - {"name", "id", "observation", "arguments", "attributes"}:
            raise InputError(
                f"task.plant.{min(unknown)} does not apply; it takes id, observation, arguments, attributes"
            )
        environment = make(plant.get("id"), plant.get("arguments", {}))
        seen, self._given["plant"] = environment.observation_space, plant
        if "state" not in self._given and seen.shape[0] > 3 * MOST_STATES:
            raise InputError(too_many(f"{seen.shape[0]} observations"))
        self._limits = torch.from_numpy(np.stack([seen.low, seen.high]).astype(float))
        self._length = environment.spec.max_episode_steps or _STEPS_WITHOUT_A_LIMIT
        action = self._given.get("action") or _action_space(environment.action_space).describe()
        self._raw = Task(
            state=Space(**{str(index): _UNBOUNDED for index in range(seen.shape[0])}),
            action=Space.from_description(action),
            dt=self._given.get("dt", dt_of(environment) or 1),
            cost=lambda x: x[..., 0],
        )
        environment.close()
        self._plant = Gymnasium(self._raw, plant["id"], None, plant.get("arguments"), plant.get("attributes"))
        first = seeds.stream(seed, "starts")
        self._starts = torch.cat([self._plant.reset(1, first + number) for number in range(_STARTS)])
        self._controlled: list[Transitions] = []

    def collect(self, steps: int, controller: Controller | None, seed: int) -> Transitions:
        length = self._episode_steps or min(self._length, max(steps // 2, 1))

        def run(steps: int, share: float, seed: int, policy: Callable[[Tensor], Tensor] | None = None) -> Transitions:
            return collect(
                self._raw, self._plant, steps, episode_steps=length, controller=policy, action_share=share, seed=seed
            )

        if controller is not None:
            self._controlled.append(run(steps, self._action_share, seed, lambda seen: controller(self._states(seen))))
            return self._controlled[-1]
        # Full actions go far, and gentle ones show a plant that full ones would throw over at once.
        halves = ((steps - steps // 2, 1), (steps // 2, _GENTLE))
        return Transitions.join(
            [run(count, share * self._action_share, seeds.stream(seed, str(share))) for count, share in halves if count]
        )

    def pose(self, parts: Sequence[Transitions], held_out: Bool[Tensor, " n"], *, is_last: bool) -> Posed:
        self.observations = seen = Transitions.join(parts)
        selection, system = self._system(seen)
        data = Transitions(
            **seen.columns | {name: self._states(seen.columns[name]) for name in ("state", "next_state")}
        )
        self.starts = starts = system.state.confine(self._states(self._starts))
        plant = {**self._given["plant"], "observation": selection.sources}
        spaces = {"state": system.state.describe(), "action": system.action.describe(), "dt": system.dt}
        settings = {"name": plant["id"], **spaces, "cost": {"name": LEARNED}} | self._given | {"plant": plant}
        objective = accuracy = None
        if learns_objective(settings):
            if is_learned(settings["cost"]) and settings["cost"].get("termination") is False:
                data.terminated, data.reward = self._without_endings(data)
            derived = self._derived(system.state, data, selection)
            objective, accuracy = fit_objective(
                system, data, derived, held_out, starts, self._length, self._seed, is_final=is_last
            )
            if is_last:
                _require_predictable(accuracy, settings, objective)
            if is_learned(settings["cost"]):
                learned = {"action_cost": objective.action_cost, "goal": objective.success}
                settings = settings | {
                    key: {"name": LEARNED} for key in learned if learned[key] and key not in settings
                }
                settings = ({"temperature": objective.temperature} if objective.temperature else {}) | settings
        if system.bounded and not system.needs_feedback and "episode_steps" not in settings:
            settings["episode_steps"] = self._length
        settings["trial"] = self._trial(data, objective)
        self.inferred = Inferred(settings, objective, accuracy, selection.left_out)
        if objective is not None and is_learned(settings["cost"]) and objective.is_empty and "goal" not in self._given:
            return self._toward_new_states(data, starts, is_last)
        return Posed(*self._build(self.inferred), data, starts)

    def take_note(self, fitted: Fitted, data: Transitions) -> None:
        if self.inferred.objective is not None:
            self.inferred.objective.allow_for(data.state.new_tensor([*fitted.held_out_error.values()]), data)

    def _states(self, observations: Tensor) -> Tensor:
        return torch.from_numpy(self._translation.to_state(observations))

    def _system(self, seen: Transitions) -> tuple[Selection, System]:
        sources, size = self._given["plant"].get("observation"), len(self._raw.state)
        if "state" in self._given:
            system = dataclasses.replace(self._raw.system, state=Space.from_description(self._given["state"]))
            self._translation = Translation(system, size, sources)
            return Selection(self._translation.observation, {}), system
        selection = Selection(dict(sources), {}) if isinstance(sources, Mapping) else select_state(seen, self._starts)
        named = dataclasses.replace(self._raw.system, state=Space(**dict.fromkeys(selection.sources, _UNBOUNDED)))
        self._translation = Translation(named, size, selection.sources)
        recent = Transitions.join(self._controlled[-_RECENT_ROUNDS:] or [seen])
        visited = recent.next_state[~is_falling(recent, best_rate(seen))]
        tables = map(self._states, (seen.next_state, visited, self._starts))
        return selection, dataclasses.replace(named, state=state_space(selection.sources, self._limits, *tables))

    def _derived(self, state: Space, data: Transitions, selection: Selection) -> Float[Tensor, "n derived"]:
        used = {
            index
            for each in selection.sources.values()
            for index in ([each] if isinstance(each, int) else each.values())
        }
        seen, inputs = self.observations.state, state.embed(data.state)
        no_starts = torch.zeros(len(data), dtype=torch.bool)
        others = [index for index in range(seen.shape[1]) if index not in used and seen[:, index].std()]
        return seen[
            :,
            [
                index
                for index in others
                if seen[:, index].median() != seen[:, index].quantile(0.8)
                and explains(inputs, seen[:, index], no_starts)
            ],
        ]

    def _without_endings(self, data: Transitions) -> tuple[Tensor, Tensor]:
        assert data.reward is not None
        assert data.terminated is not None
        return data.terminated & False, data.reward.where(~data.terminated, data.reward.roll(1))

    def _trial(self, data: Transitions, objective: Objective | None) -> Any:
        given = self._given.get("trial", {})
        if not isinstance(given, Mapping) or "_target_" in given:
            return given
        trial = {"steps": self._length, "episodes": min(max(_STEPS_OF_A_TRIAL // self._length, 10), 100)}
        given = without_nones(given)
        if objective is not None and (objective.success or objective.failure) and not {"success", "hold"} & {*given}:
            rule = {"termination": "success", "success_above": float(f"{break_even(best_rate(data)):.4g}") + 0}
            given = (rule if objective.success else {"termination": "failure"}) | given
        return trial | given

    def _toward_new_states(self, data: Transitions, starts: Tensor, is_last: bool) -> Posed:
        """While no reward tells one state from another, the next round tries to go where none has been."""
        if is_last:
            raise InputError(
                f"in {len(data):,} steps no episode terminated and the reward did not depend on the state, so there is "
                "nothing to solve for. Raise data.steps or data.rounds, lower data.episode_steps for more starts, or "
                "write task.cost or task.goal"
            )
        task, model = self._build(self.inferred)
        low, high, periodic = task.state.bounds(data.state)
        least, most = data.next_state.aminmax(dim=0)
        margin = (_BEYOND_THE_DATA * (high - low)).masked_fill(
            periodic | (data.state == data.next_state).all(0), torch.inf
        )
        goal: dict[str, Any] = {
            "goal": lambda x: ((x < least - margin) | (x > most + margin)).any(-1),
            "action_cost": None,
        }
        return Posed(dataclasses.replace(task, cost=lambda x: 1 + 0 * x[..., 0], **goal), model, data, starts)


def _require_predictable(accuracy: Accuracy, settings: Settings, objective: Objective) -> None:
    causes = "It may be random, or depend on the time or on something else that is not observed"
    learns_cost = is_learned(settings["cost"])
    if learns_cost and accuracy.reward_unexplained > _MOST_UNEXPLAINED:
        raise InputError(
            f"the reward cannot be predicted from the state and the action: on held-out steps, the fit leaves "
            f"{min(accuracy.reward_unexplained, 1):.0%} of its variance unexplained. {causes}. Write task.cost"
        )
    for kind, ending in accuracy.endings.items():
        if (learns_cost or kind == "success") and ending["rank"] is not None and ending["rank"] < _LOWEST_RANK:
            raise InputError(
                f"the termination cannot be predicted from the state: a held-out ending looks likelier than another "
                f"step only {ending['rank']:.0%} of the time. {causes}. Write task.cost, or ignore the endings with "
                "task.cost={name:learned,termination:false}"
            )
    if is_learned(settings.get("goal")) and objective.success is None:
        raise InputError(
            "task.goal cannot be learned, since no episode ended in success; raise data.steps, or write it"
        )


def _action_space(space: Any) -> Space:
    from gymnasium.spaces import Box, Discrete  # noqa: PLC0415  (the core works without it)

    if isinstance(space, Discrete):
        return Space(action=Choice(*range(int(space.start), int(space.start + space.n))))
    if not isinstance(space, Box) or len(space.shape) != 1:
        raise InputError(f"the action space {space} is unsupported; only Discrete or a flat Box of floats is supported")
    if not space.is_bounded():
        raise InputError("the environment's actions have no limits; give each a range in task.action")
    ends = zip(space.low.tolist(), space.high.tolist(), strict=True)
    return Space(**{f"action_{index}": Range(*each) for index, each in enumerate(ends)})

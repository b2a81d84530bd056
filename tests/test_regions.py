"""Goals and forbidden states that are thinner than a cell or a move."""

import dataclasses
import math

import numpy as np
import onnxruntime
import pytest
import torch
from problems import WEAK_PENDULUM, weak_pendulum_model

import lmgtorch as lmg

END = lmg.Range(-2, 2)
MASS = lmg.Task(
    state=lmg.Space(x=END, y=END, vx=END, vy=END),
    action=lmg.Space(ax=END, ay=END),
    dt=0.1,
    cost=lambda x: 1 + 0 * x[..., 0],
    goal=lambda x: (x[..., :2] - x.new_tensor([1.5, 0])).norm(dim=-1) < 0.3,
)
PLANE = dataclasses.replace(MASS, state=lmg.Space(x=END, y=END))
STARTS = torch.tensor([[-1.5, y, 0, 0] for y in (-0.4, 0, 0.1, 0.5)], dtype=torch.float64)


def point_mass(x, u):
    velocity = x[..., 2:] + 0.1 * u
    return torch.cat([x[..., :2] + 0.1 * velocity, velocity], dim=-1)


def glide(x, u):
    return x + 0.1 * u


def wall(thickness, at=0.05, half_length=1):
    return lambda x: ((x[..., 0] - at).abs() < thickness / 2) & (x[..., 1].abs() < half_length)


def crosses(start, end, at=0.05, half_length=1):
    """Exactly, for a wall of no thickness."""
    share = (at - start[..., 0]) / (end[..., 0] - start[..., 0])
    return (share >= 0) & (share <= 1) & (start[..., 1].lerp(end[..., 1], share).abs() < half_length)


def path_of(controller, model, x, steps=60):
    states = [x]
    for _ in range(steps):
        states.append(model(states[-1], controller(states[-1])))
    return torch.stack(states)


@pytest.mark.parametrize("thickness", [0.01, 1e-3, 1e-4])
def test_a_move_through_a_thin_wall_is_found(thickness):
    """The wall is part of a region that is thick elsewhere."""
    task = dataclasses.replace(MASS, forbidden=lambda x: wall(thickness)(x) | (x[..., 0] < -1.5))
    start = task.state.scatter(3000) * torch.tensor([0.1, 0.7, 1, 1])
    end = start + 0.1 * torch.randn(start.shape, generator=torch.Generator().manual_seed(0))
    surely, maybe = crosses(start, end), crosses(start, end, half_length=1.3) | ((end[:, 0] - 0.05).abs() < 0.01)
    assert surely.sum() > 300
    assert task.forbidden_region(start).map.is_touched(start, end)[surely].double().mean() > 0.99
    found = task.trespasses(start, end)
    assert found[surely].double().mean() > 0.99
    assert (found & ~maybe).double().mean() < 0.02


def test_a_region_is_found_across_an_angles_seam():
    task = dataclasses.replace(
        MASS, state=lmg.Space(theta=lmg.Angle(), y=END), forbidden=lambda x: (x[..., 0] + 3.12).abs() < 0.001
    )
    start, end = torch.tensor([[[3.0, 0], [3.0, 0]], [[-3.0, 0], [2.0, 0]]], dtype=torch.float64)
    assert task.trespasses(start, end).tolist() == [True, False]


@pytest.mark.parametrize("thickness", [0.08, 0.002])
def test_a_point_mass_goes_around_a_thin_wall(thickness):
    controller = lmg.solve(dataclasses.replace(MASS, forbidden=wall(thickness)), point_mass, resolution=15)
    path = path_of(controller, point_mass, STARTS)
    assert MASS.goal(path).any(0).all()
    assert not crosses(path[:-1], path[1:]).any()


def test_from_close_beside_a_wall_the_controller_backs_away():
    controller = lmg.solve(dataclasses.replace(PLANE, forbidden=wall(0.005)), glide, resolution=41)
    path = path_of(controller, glide, torch.tensor([[0.05 - gap, 0.1] for gap in np.linspace(0.012, 0.1, 30)]))
    assert not crosses(path[:-1], path[1:]).any()
    assert PLANE.goal(path).any(0).all()


def test_auto_raises_a_penalty_that_is_too_low_and_a_named_solver_does_not():
    task, options = dataclasses.replace(PLANE, forbidden=wall(0.01, half_length=1.5), penalty=0.3), {"resolution": 21}
    with pytest.raises(lmg.SolveError, match="it touches forbidden states"):
        lmg.solve(task, glide, 0, solver="newton", starts=STARTS[:, :2], **options)
    controller = lmg.solve(task, glide, 0, starts=STARTS[:, :2], **options)
    assert controller.diagnostics.remedies == ("a penalty of 3",)
    path = path_of(controller, glide, STARTS[:, :2])
    assert not crosses(path[:-1], path[1:], half_length=1.5).any()


def test_a_wall_with_no_way_round_is_never_passed_off_as_reached():
    task = dataclasses.replace(PLANE, forbidden=wall(0.01, half_length=9))
    with pytest.raises(lmg.SolveError, match="0% of the given starts"):
        lmg.solve(task, glide, resolution=21, starts=STARTS[:, :2])


@pytest.mark.parametrize("lookahead", [1, 4])
def test_a_goal_between_the_nodes_is_reached(lookahead):
    task = dataclasses.replace(PLANE, goal=wall(0.005, at=1.07, half_length=0.3))
    controller = lmg.solve(task, glide, resolution=21, lookahead=lookahead)
    path = path_of(controller, glide, STARTS[:, :2], 30)
    assert crosses(path[:-1], path[1:], 1.07, 0.3).any(0).all()
    plant = lmg.plants.StandIn(task, glide, STARTS[:, :2])
    assert lmg.evaluate(controller, task, plant, lmg.Trial(steps=30, episodes=4))[0].success_rate.mean == 1


def test_an_evaluation_counts_a_step_over_a_wall():
    unaware, walled = lmg.solve(PLANE, glide, resolution=21), dataclasses.replace(PLANE, forbidden=wall(0.001))
    plant = lmg.plants.StandIn(walled, glide, STARTS[:, :2])
    (outcome,) = lmg.evaluate(unaware, walled, plant, lmg.Trial(steps=60, episodes=4))
    assert (outcome.forbidden_rate.mean, outcome.success_rate.mean) == (1, 0)


def test_the_local_law_does_not_pull_through_a_wall_beside_the_target(tmp_path):
    task = dataclasses.replace(PLANE, goal=None, cost=lambda x: x.square().sum(-1), forbidden=wall(0.01, -0.5, 0.6))
    controller = lmg.solve(task, glide, resolution=41)
    path = path_of(controller, glide, STARTS[:, :2])
    assert not crosses(path[:-1], path[1:], -0.5, 0.6).any()
    assert path[-1].abs().max() < 1e-6

    controller.save(tmp_path / "file")
    assert torch.equal(lmg.load(tmp_path / "file", model=glide)(path), controller(path))
    lmg.export_onnx(controller, tmp_path / "onnx")
    session = onnxruntime.InferenceSession(tmp_path / "onnx")
    exported = path_of(lambda x: torch.tensor(session.run(None, {"state": x.numpy()})[0]), glide, path[0].float())
    assert not crosses(exported[:-1], exported[1:], -0.5, 0.6).any()
    assert exported[-1].abs().max() < 1e-5


def test_one_state_gets_the_action_that_it_gets_in_a_batch():
    """A single state takes quick tests for the local law's region and for forbidden states."""
    task = dataclasses.replace(WEAK_PENDULUM, forbidden=lambda x: (x[..., 0] - 2).abs() + (x[..., 1] - 5).abs() < 1)
    controller, x = lmg.solve(task, weak_pendulum_model, resolution=(48, 49), min_share=0), task.state.scatter(400)
    x = torch.cat([x, x / 10, x / 20 + x.new_tensor([math.tau, 0]), x / 4 + x.new_tensor([2, 5])])
    assert "local law" in controller.policy.description
    torch.testing.assert_close(torch.stack([controller(row) for row in x]), controller(x))

"""The solver on a GPU. These need neither Hydra nor the package to be installed."""

import copy
import dataclasses

import pytest
import torch
from problems import CARTPOLE, PENDULUM, WEAK_PENDULUM, pendulum_model, weak_pendulum_model

import lmgtorch as lmg
from lmgtorch.solvers.grid import value_iteration
from lmgtorch.solvers.solve import controller_for, prepare

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")
CHANGES = {
    "average": {},
    "discounted": {"discount": 0.995},
    "exit": {"goal": lambda x: (x[..., 0].abs() < 0.5) & (x[..., 1].abs() < 2)},
}


@needs_gpu
@pytest.mark.parametrize(
    ("solver", "horizon"), [*(("spline", horizon) for horizon in CHANGES), ("rbf", "average"), ("paper", "average")]
)
def test_the_gpu_agrees_with_the_cpu(solver, horizon):
    task, x = dataclasses.replace(PENDULUM, **CHANGES[horizon]), PENDULUM.state.scatter(200)
    cpu, gpu = (lmg.solve(task, pendulum_model, 0.8, solver=solver, device=device) for device in ("cpu", "cuda"))
    assert gpu.value_function.weights.is_cuda
    assert gpu(x.cuda()).is_cuda
    torch.testing.assert_close(gpu(x), cpu(x), atol=1e-3, rtol=0)


@needs_gpu
@pytest.mark.parametrize("name", ["nrbf", "mlp"])
def test_a_controller_from_the_gpu_loads_on_the_cpu(tmp_path, pendulum_models, name):
    gpu, x = lmg.solve(PENDULUM, pendulum_models(name), device="cuda"), PENDULUM.state.scatter(200)
    gpu.save(tmp_path / "controller")
    torch.testing.assert_close(lmg.load(tmp_path / "controller")(x), gpu(x))
    torch.testing.assert_close(lmg.load(tmp_path / "controller").cuda()(x.numpy()), gpu(x.numpy()))


@pytest.mark.parametrize("device", ["cuda:99", "abacus", "meta"])
def test_an_unusable_device_is_named(device):
    with pytest.raises(lmg.InputError, match="use device=cpu"):
        lmg.solve(PENDULUM, pendulum_model, device=device)


@needs_gpu
@pytest.mark.parametrize("axis", [lmg.Range(-2, 2), lmg.Choice(-2, 0, 2)])
@pytest.mark.parametrize("changes", [{}, {**CHANGES["exit"], "forbidden": lambda x: x[..., 1] > 7}])
def test_the_gpu_agrees_with_the_cpu_within_limits(axis, changes):
    task, x = (
        dataclasses.replace(WEAK_PENDULUM, action=lmg.Space(torque=axis), **changes),
        WEAK_PENDULUM.state.scatter(200),
    )
    cpu, gpu = (lmg.solve(task, weak_pendulum_model, device=device) for device in ("cpu", "cuda"))
    torch.testing.assert_close(gpu.value(x), cpu.value(x), atol=0.05, rtol=1e-4)
    assert torch.isclose(gpu(x), cpu(x), atol=0.01).double().mean() > 0.98  # a tie may fall either way


@needs_gpu
@pytest.mark.parametrize("stored_entries", [0, 10**8])
def test_value_iteration_on_the_gpu_agrees_with_the_cpu(monkeypatch, stored_entries):
    x, cpu = CARTPOLE.state.scatter(1000), lmg.solve(CARTPOLE, lmg.plants.CartPole().dynamics)
    monkeypatch.setattr(value_iteration, "MOST_STORED_ENTRIES", stored_entries)
    gpu = lmg.solve(CARTPOLE, lmg.plants.CartPole().dynamics, device="cuda")
    torch.testing.assert_close(gpu.value(x), cpu.value(x), atol=0.1, rtol=1e-3)


@needs_gpu
def test_the_neural_solver_does_as_well_on_the_gpu():
    options = {"solver": "neural", "starts": [[3.0, 0.0]], "max_steps": 300}
    cpu, gpu = (lmg.solve(WEAK_PENDULUM, weak_pendulum_model, device=device, **options) for device in ("cpu", "cuda"))
    assert gpu.precision.is_cuda
    assert gpu.diagnostics.cost == pytest.approx(cpu.diagnostics.cost, rel=0.05)


@needs_gpu
def test_the_local_law_is_the_same_on_the_gpu():
    options, x = {"solver": "riccati", "starts": [[0.1, 0.0]]}, WEAK_PENDULUM.state.scatter(200) / 20
    cpu, gpu = (lmg.solve(WEAK_PENDULUM, weak_pendulum_model, device=device, **options) for device in ("cpu", "cuda"))
    torch.testing.assert_close(gpu(x), cpu(x), atol=1e-6, rtol=0)


@needs_gpu
@pytest.mark.parametrize(
    "task",
    [
        PENDULUM,
        dataclasses.replace(WEAK_PENDULUM, **CHANGES["exit"], forbidden=lambda x: x[..., 1] > 7),
        dataclasses.replace(WEAK_PENDULUM, action=lmg.Space(torque=lmg.Choice(-2, 0, 2))),
    ],
)
def test_a_neural_solve_on_the_gpu_takes_every_option(tmp_path, task):
    vary, solver = (
        {"action_delay": 1, "sensor_noise": 0.01, "push": 0.1},
        lmg.solvers.Neural(max_steps=10, attempts=1, checkpoint_seconds=0),
    )

    def solved(**options):
        problem, _ = prepare(task, weak_pendulum_model, 0.5, solver=solver, vary=vary, device="cuda", **options)
        return controller_for(problem, solver, may_fail=lambda answer: True)

    first, resumed = (solved(checkpoint=tmp_path) for _ in range(2))
    assert (first.diagnostics.steps, resumed.diagnostics.steps) == (10, 0)
    x = task.state.scatter(50)
    torch.testing.assert_close(resumed(x), first.cpu()(x))
    assert solved(init=first).precision.is_cuda


@needs_gpu
def test_a_modules_plain_tensors_follow_it_to_the_gpu_and_back():
    class Scaled(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.gain = torch.ones(1, 1, dtype=torch.float64)

        def forward(self, x, u):
            return weak_pendulum_model(x, u @ self.gain)

    gpu, x = lmg.solve(WEAK_PENDULUM, Scaled(), device="cuda"), WEAK_PENDULUM.state.scatter(20)
    torch.testing.assert_close(gpu(x), gpu.cpu()(x))


@needs_gpu
@pytest.mark.parametrize("options", [{}, {"solver": "neural", "max_steps": 150}])
def test_a_controller_on_the_gpu_is_evaluated_run_and_exported(tmp_path, options):
    task, start = WEAK_PENDULUM, [[3.0, 0.0]]
    plant, trial = lmg.plants.StandIn(task, weak_pendulum_model, start), lmg.Trial(steps=150, episodes=2)
    gpu = lmg.solve(task, weak_pendulum_model, starts=start, device="cuda", **options)
    cpu = copy.deepcopy(gpu).cpu()
    on_gpu, on_cpu = (lmg.evaluate(each, task, plant, trial)[0].scores.mean("cost") for each in (gpu, cpu))
    assert on_gpu == pytest.approx(on_cpu, rel=1e-3)
    assert gpu.start()(start[0]) == pytest.approx(cpu.start()(start[0]), abs=1e-6)
    lmg.export_c(gpu, tmp_path, task, plant, trial)
    lmg.export_onnx(gpu, tmp_path / "controller.onnx")
    assert gpu.precision.is_cuda


@needs_gpu
def test_alpha_is_chosen_on_the_gpu_as_on_the_cpu():
    trial = lmg.Trial(steps=100, episodes=10)
    options = {"trial": trial, "alphas": [0, 0.9], "vary": {"actuator_gain": 0.8}, "resolution": 48}
    cpu, gpu = (
        lmg.choose_alpha(WEAK_PENDULUM, weak_pendulum_model, device=each, **options) for each in ("cpu", "cuda")
    )
    assert gpu.alpha == cpu.alpha


@needs_gpu
@pytest.mark.parametrize("kind", [lmg.dynamics.MLP, lmg.dynamics.Ensemble])
def test_rounds_of_learning_fit_and_solve_on_the_device(kind):
    plant = lmg.plants.StandIn(WEAK_PENDULUM, weak_pendulum_model, WEAK_PENDULUM.state.scatter(20) / 2)
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    learned = lmg.learn(WEAK_PENDULUM, plant, kind(WEAK_PENDULUM, steps=200), 400, rounds=2, device="cuda")
    assert torch.cuda.max_memory_allocated() > before
    assert (learned.random_rounds, learned.held_out_error["theta"] < 0.01) == (1, True)

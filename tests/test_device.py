"""The solver on a GPU. These need neither Hydra nor the package to be installed."""

import dataclasses

import pytest
import torch
from problems import PENDULUM, pendulum_model

import lmgtorch as lmg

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
    assert gpu.weights.is_cuda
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

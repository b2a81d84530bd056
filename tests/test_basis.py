import math

import numpy as np
import pytest
import torch
from scipy.interpolate import CubicSpline

from lmgtorch import Angle, InputError, Range, Space
from lmgtorch.basis.multilinear import Multilinear
from lmgtorch.basis.paper import PaperBasis
from lmgtorch.basis.rbf import RBF
from lmgtorch.basis.spline import Spline
from lmgtorch.hardware import CPU

SPACE = Space(a=Range(-1, 2), theta=Angle(), b=Range(0, 1))
BASES = [
    Spline(SPACE, (9, 12, 7)),
    Multilinear(SPACE, (30, 40, 20)),
    RBF(SPACE, (9, 12, 7)),
    PaperBasis(SPACE, (9, 12, 7), exponent=-2.0),
]


def smooth(x):
    return 3 + x[:, 0].sin() * x[:, 1].cos() + x[:, 2].exp() * x[:, 1].sin() / 4


def fitted(basis):
    return basis.fitter(CPU)(smooth(basis.nodes(CPU)))


@pytest.mark.parametrize(("axis", "ends"), [(Angle(), "periodic"), (Range(-1, 3), "not-a-knot")])
def test_spline_matches_scipy(axis, ends):
    basis = Spline(Space(x=axis), 11)
    nodes, values = basis.nodes(CPU)[:, 0].numpy(), np.random.default_rng(0).normal(size=11)
    weights, x = basis.fitter(CPU)(torch.from_numpy(values)), basis.space.scatter(100)
    if ends == "periodic":
        nodes, values = np.append(nodes, math.pi), np.append(values, values[0])
    reference = CubicSpline(nodes, values, bc_type=ends)
    np.testing.assert_allclose(basis.value(weights, x), reference(x[:, 0]), atol=1e-12)
    np.testing.assert_allclose(basis.gradient(weights, x), reference(x, 1), atol=1e-11)


def test_spline_error_falls_at_fourth_order():
    x = SPACE.scatter(2000)
    coarse, fine = ((b.value(fitted(b), x) - smooth(x)).abs().max() for b in (Spline(SPACE, 16), Spline(SPACE, 32)))
    assert 13 < coarse / fine < 26


@pytest.mark.parametrize("basis", BASES, ids=str)
def test_gradient_is_the_derivative_of_the_value(basis):
    weights, x = fitted(basis), SPACE.scatter(50).requires_grad_()
    (expected,) = torch.autograd.grad(basis.value(weights, x).sum(), x)
    torch.testing.assert_close(basis.gradient(weights, x), expected)


@pytest.mark.parametrize("basis", BASES[:3], ids=str)
def test_fit_and_sampler_reproduce_a_smooth_function(basis):
    weights, x = fitted(basis), SPACE.scatter(200)
    torch.testing.assert_close(basis.sampler(x)(weights), basis.value(weights, x))
    torch.testing.assert_close(basis.value(weights, x), smooth(x), atol=0.02, rtol=0)


@pytest.mark.parametrize("basis", BASES, ids=str)
def test_angles_are_periodic_and_ranges_hold_their_edge(basis):
    x = torch.tensor([[2, math.pi - 1e-10, 0], [0.3, 1, 0.5]], dtype=torch.float64)
    same = torch.tensor([[70, -math.pi + 1e-10, -3], [0.3, 1 - 6 * math.pi, 0.5]], dtype=torch.float64)
    for function in (basis.value, basis.gradient)[: 1 if basis.name == "multilinear" else 2]:  # it has a kink there
        torch.testing.assert_close(function(fitted(basis), same), function(fitted(basis), x))


@pytest.mark.parametrize("resolution", [(8, 8), 3, (8, 8, 8.5), "fine"])
def test_bad_resolution_is_refused(resolution):
    with pytest.raises(InputError, match="resolution"):
        Spline(SPACE, resolution)

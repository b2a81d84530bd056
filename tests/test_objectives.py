import math

import pytest
import torch

from lmgtorch import Angle, InputError, Range, Space
from lmgtorch.objectives import Ball, Box, Near, Quadratic

SPACE = Space(theta=Angle(), x=Range(-5, 5), y=Range(-5, 5))
STATES = torch.tensor([[-3.0, 1, 4], [0, 1.5, -4]], dtype=torch.float64)


def test_a_quadratic_goes_the_short_way_round_and_skips_unnamed_axes():
    cost = Quadratic(SPACE, weight={"x": 2, "theta": 1}, target={"theta": 3})
    assert cost(STATES).tolist() == pytest.approx([(2 * math.pi - 6) ** 2 + 2, 9 + 4.5])


@pytest.mark.parametrize(
    "region",
    [
        Near(SPACE, tolerance={"theta": 0.2}, target={"theta": math.pi}),
        Ball(SPACE, centre={"x": 1.3, "y": 3.7}, radius=0.43),
        Box(SPACE, {"x": [None, 1], "y": [-4, None]}),
        Box(SPACE, {"y": [4, None]}),
    ],
)
def test_regions(region):
    assert region(STATES).tolist() == [True, False]


def test_a_target_without_a_weight_is_a_mistake():
    with pytest.raises(InputError, match="names y, which has no weight"):
        Quadratic(SPACE, weight={"x": 1}, target={"y": 2})


def test_a_target_outside_its_range_is_refused():
    with pytest.raises(InputError, match=r"the target of x, 57, is outside its range"):
        Quadratic(SPACE, {"x": 1}, {"x": 57})

"""What a model may return: a next state, several members' next states, a mean and a log-variance, or a distribution."""

from typing import NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor
from torch.distributions import Distribution

from lmgtorch.errors import ShapeError
from lmgtorch.space import Space

_FORMS = (
    "next states of shape (n, state) or (members, n, state), a tuple of such means and their log-variances, "
    "or a torch distribution"
)


class Prediction(NamedTuple):
    means: Float[Tensor, "members n state"]
    deviations: Float[Tensor, "members n state"] | None
    """Of the noise that each member predicts."""

    def offsets(self, space: Space) -> Float[Tensor, "members n state"]:
        """From the first member, the short way round."""
        return space.wrap(self.means - self.means[:1])

    def mean(self, space: Space) -> Float[Tensor, "n state"]:
        return self.means[0] + self.offsets(space).mean(0)

    def total_deviation(self, space: Space) -> Float[Tensor, "n state"]:
        """That of the members' disagreement and of their noise together."""
        of_members = self.offsets(space).var(0, correction=int(len(self.means) > 1))
        return (of_members + (0 if self.deviations is None else self.deviations.square().mean(0))).sqrt()


def is_uncertain(output: object) -> bool:
    """Whether a model's output is more than one next state for each row."""
    if isinstance(output, tuple | list):
        return bool(output) and isinstance(output[0], Tensor) and output[0].ndim > 1
    return isinstance(output, Distribution) or getattr(output, "ndim", 0) == 3


def as_prediction(output: object, x: Float[Tensor, "n state"]) -> Prediction:
    deviations: Tensor | None
    match output:
        case Prediction():
            return output
        case Distribution():
            try:
                means, deviations = output.mean, output.stddev
            except NotImplementedError as error:
                raise ShapeError(f"the model's {type(output).__name__} must have a mean and a stddev") from error
        case tuple((Tensor() as means, Tensor() as log_variances)):
            deviations = (log_variances / 2).exp()
        case list() | tuple():
            shapes = ", ".join(str(tuple(getattr(each, "shape", ()))) for each in output)
            raise ShapeError(
                f"the model returned a {type(output).__name__} of shapes {shapes}. It must return {_FORMS}; "
                "members must have one shape, and be stacked along a leading axis"
            )
        case _:
            means, deviations = torch.as_tensor(output), None
    if means.shape[-2:] != x.shape or means.ndim > 3 or not means.shape[0]:
        raise ShapeError(
            f"the model returned shape {tuple(means.shape)} for states of shape {tuple(x.shape)}; expected {_FORMS}"
        )
    means = means if means.ndim == 3 else means[None]
    try:
        return Prediction(means, None if deviations is None else deviations.expand_as(means))
    except RuntimeError as error:
        raise ShapeError(f"the model's variances do not have the shape of its means: {error}") from error


def mean_of(output: Tensor, x: Float[Tensor, "n state"], space: Space) -> Float[Tensor, "n state"]:
    return as_prediction(output, x).mean(space) if is_uncertain(output) else output


def surprise(output: object, x: Tensor, observed: Tensor, space: Space, scale: Tensor) -> Float[Tensor, "members n"]:
    """The negative log-likelihood of the observed states, up to a constant. Without a variance, `scale` gives one."""
    means, deviations = as_prediction(output, x)
    errors = space.wrap(observed.to(means) - means)
    if isinstance(output, Distribution):
        nearest = (means + errors).detach().reshape(output.mean.shape)
        return -output.log_prob(nearest).reshape(*means.shape[:2], -1).sum(-1)
    deviations = scale.to(means) if deviations is None else deviations
    return ((errors / deviations).square() / 2 + (deviations / scale.to(means)).log()).sum(-1)

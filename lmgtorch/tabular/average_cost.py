"""Average-cost games.

Newton's method needs one state to measure v from, which the tilted chain must keep coming back to. At a low
temperature that chain splits into wells, and only the cheapest will do. So the game is first solved with a small
leak, which is well posed whatever the chain does, and with less and less of it until that well stands out.
"""

import numpy as np

from lmgtorch.errors import InputError
from lmgtorch.game import Game
from lmgtorch.tabular import graph
from lmgtorch.tabular.first_exit import UnboundedError, solve_first_exit
from lmgtorch.tabular.newton import Equation, converge
from lmgtorch.tabular.problem import Array, Indices, Matrix, held_at
from lmgtorch.tabular.resolvent import BeyondPrecisionError

_LEAKS = (1e-2, 1e-5, 1e-8, 1e-11, 1e-14)
_REMEDY = "mark the end states as terminal, or give a discount"


def solve_average_cost(chain: Matrix, cost: Array, game: Game) -> tuple[Array, float]:
    """v, whose lowest value is 0, and ρ."""
    classes = graph.closed_classes(chain)
    if classes.max() > 0:
        one, other = ((classes == number).argmax() for number in (0, 1))
        raise InputError(
            f"states {one} and {other} cannot reach each other, so the game has no single average cost; {_REMEDY}"
        )
    recurrent = classes == 0
    v, average = _on_closed_class(chain, np.flatnonzero(recurrent), cost, game)
    try:
        v = solve_first_exit(held_at(chain, recurrent), np.where(recurrent, v, cost - average), recurrent, game)
    except UnboundedError as error:
        raise InputError(
            f"it pays to linger around state {error.state} for ever, although there is no way back there from state "
            f"{recurrent.argmax()}, so the game has no single average cost; {_REMEDY}"
        ) from error
    return v - v.min(), average


def _on_closed_class(chain: Matrix, states: Indices, cost: Array, game: Game) -> tuple[Array, float]:
    v, cheapest, iterate = np.zeros(len(cost)), float(cost[states].min()), graph.is_wide(chain)
    level, exact = cheapest, Equation(chain, states, cost - cheapest, game, iterate=iterate)
    for leak in _LEAKS:
        rough = converge(Equation(chain, states, cost - level, game, iterate=iterate, leak=leak), v, vouch=False)
        busiest = int(rough.resolvent(np.ones(len(states)), transposed=True).argmax())
        # Moving the common part of v into the cost keeps the digits for its differences.
        offset = rough.value[states[busiest]]
        v, level = rough.value - offset, level + leak * offset
        del rough
        try:
            value, excess, _ = converge(exact, v, pinned=busiest)
            return value, cheapest + excess
        except BeyondPrecisionError as error:
            unresolved = error.state
    raise BeyondPrecisionError(unresolved)

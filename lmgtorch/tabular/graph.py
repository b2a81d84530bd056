"""What follows from which transitions are possible, whatever their probabilities."""

import math

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from lmgtorch.tabular.problem import Array, Indices, Mask, Matrix, rows_of

_NARROW = 1000


def can_reach(chain: Matrix, targets: Mask) -> Mask:
    """The targets, and the states with a way to one."""
    return reachable(chain.T.tocsr(), targets)


def reachable(chain: Matrix, sources: Mask) -> Mask:
    found = np.zeros(len(sources) + 1, dtype=np.bool_)
    graph = _with_source(chain, np.flatnonzero(sources), np.ones(int(sources.sum())))
    found[csgraph.breadth_first_order(graph, len(sources), return_predecessors=False)] = True
    return found[:-1]


def shortest_ways(lengths: Matrix, targets: Indices, ends: Array) -> Array:
    """For each state, the least sum of lengths to a target, plus that target's entry of `ends`."""
    graph = _with_source(lengths.T.tocsr(), targets, ends - ends.min())
    return np.asarray(csgraph.dijkstra(graph, indices=lengths.shape[0])[:-1] + ends.min())


def closed_classes(chain: Matrix) -> Indices:
    """For each state, the number of the set that it can never leave, counted from 0; or −1 if it can."""
    count, labels = csgraph.connected_components(chain, connection="strong")
    origins = labels[rows_of(chain)]
    is_closed = np.ones(count, dtype=np.bool_)
    is_closed[origins[origins != labels[chain.indices]]] = False
    return np.asarray(np.where(is_closed, is_closed.cumsum() - 1, -1)[labels])


def on_a_cycle(chain: Matrix) -> Mask:
    labels = csgraph.connected_components(chain, connection="strong")[1]
    return np.asarray((np.bincount(labels)[labels] > 1) | (chain.diagonal() > 0))


def is_wide(chain: Matrix) -> bool:
    """Whether it branches faster than a plane does. Elimination then fills in, while iteration converges quickly."""
    if chain.shape[0] <= _NARROW:
        return False
    # A state that all others lead to, such as a reset, brings everything close without adding any fill.
    ordinary = ~hubs(chain)
    chain = chain[ordinary][:, ordinary]
    if not chain.nnz:
        return False
    hops = csgraph.dijkstra(chain, directed=False, unweighted=True, indices=[int(chain.indices[chain.nnz // 2])])
    widest = np.bincount(hops[np.isfinite(hops)].astype(np.intp)).max()
    return bool(widest > max(_NARROW, 4 * math.sqrt(chain.shape[0])))


def hubs(matrix: Matrix) -> Mask:
    """The states with far more neighbours than a sparse problem's have."""
    neighbours = np.diff(matrix.indptr) + np.bincount(matrix.indices, minlength=matrix.shape[0])
    return np.asarray(neighbours > 10 * math.sqrt(matrix.shape[0]))


def _with_source(graph: Matrix, starts: Indices, lengths: Array) -> Matrix:
    """One more node, the last, with an edge to each start. A stored zero counts as an edge."""
    size, kind = graph.shape[0] + 1, np.int32  # csgraph takes no other
    pointers = np.append(graph.indptr, graph.nnz + len(starts)).astype(kind)
    return sparse.csr_array(
        (np.append(graph.data, lengths), np.append(graph.indices, starts).astype(kind), pointers), (size, size)
    )
